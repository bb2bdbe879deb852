"""However attention is written, it trains as in PyTorch and holds no matrix of scores."""

import json
import math
import unittest

import allot
import torch
import torch.nn.functional as F  # noqa: N812
from harness import Pair, sgd
from torch import nn

WIDTH, HEADS = 8, 4


def by_hand(q, k, v, keep):
    """Rows that are padded on the left see no key, and average all the values."""
    allowed = torch.ones(q.shape[2], q.shape[2]).tril().bool() & keep[:, None, None, :]
    return (q @ k.mT / math.sqrt(2) + torch.where(allowed, 0.0, torch.finfo(q.dtype).min)).softmax(-1) @ v


def by_einsum(q, k, v, keep):
    scores = torch.einsum("bhid,bhjd->bhij", q, k).masked_fill(~keep[:, None, None, :], -1e9)
    return torch.einsum("bhij,bhjd->bhid", scores.softmax(-1), v)


def windowed_documents(q, k, v, keep):
    position, document = torch.arange(q.shape[2]), keep.long()
    allowed = ((position - position[:, None]).abs() < 9) & (document[:, None, :] == document[:, :, None])
    return F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], allowed[:, None], enable_gqa=True)


def learned_bias(q, k, v, keep):
    bias = k[..., 0].masked_fill(~keep[:, None], -math.inf)
    return F.scaled_dot_product_attention(q, k, v, bias[:, :, None, :])


class Attention(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend, self.qkv = attend, nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x, keep):
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).split(WIDTH, 2))
        return self.attend(q, k, v, keep).transpose(1, 2).flatten(2)


class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)

    def forward(self, x, keep):
        return self.layer(x, x[:, 3:], x[:, 3:], key_padding_mask=~keep[:, 3:])[0]


class Llama(nn.Module):
    def __init__(self, implementation, is_padded):
        from transformers import LlamaConfig, LlamaModel

        super().__init__()
        sizes = {"num_hidden_layers": 1, "num_attention_heads": HEADS, "num_key_value_heads": 2}
        config = LlamaConfig(
            vocab_size=4, hidden_size=WIDTH, intermediate_size=4, use_cache=False,
            attn_implementation=implementation, **sizes,
        )  # fmt: skip
        self.model, self.is_padded = LlamaModel(config), is_padded

    def forward(self, x, keep):
        return self.model(inputs_embeds=x, attention_mask=keep if self.is_padded else None).last_hidden_state


def batch(length):
    keep = torch.arange(length) >= torch.tensor([[0], [5], [length - 2]])
    return torch.randn(3, length, WIDTH), keep, torch.randn(3, length, WIDTH)


class Forms(unittest.TestCase):
    def check(self, model):
        torch.manual_seed(0)
        pair = Pair(model, F.mse_loss, strategy="random:1")
        pair.step(*batch(70))
        pair.check()
        length = 16384
        planned = allot.parallelize(
            model, batch(length), loss=F.mse_loss, optimizer=sgd(model), cluster="cpu:1"
        )
        self.assertLess(json.loads(planned.explain(format="json"))["devices"][0]["peak_bytes"], length**2 / 2)

    def test_functions(self):
        for attend in (by_hand, by_einsum, windowed_documents, learned_bias):
            with self.subTest(attend.__name__):
                self.check(Attention(attend))

    def test_multihead_attention(self):
        self.check(CrossAttention())

    def test_hugging_face(self):
        self.check(Llama("sdpa", is_padded=False))
        self.check(Llama("eager", is_padded=True))
