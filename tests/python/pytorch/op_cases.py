"""Functions and layers that between them use each rule, and some decompositions."""

import math

import torch
import torch.utils.checkpoint
from torch import nn
from torch.nn import functional as fn


def whole(x):
    """Small integers, with ties."""
    return (x.detach() * 3).long()


def corners(x):
    """Exactly -3, 0, 1, 3, 6 and the like, with a gradient."""
    return x - x.detach() + whole(x)


def labels(x, count):
    return whole(x).abs() % count


def rank_of_rows(x):
    return x.detach()[:, 0].argsort()


ELEMENTWISE = {
    "arithmetic": lambda x: (2 - x) * x / 3 + torch.add(x, x.flip(1), alpha=2) - torch.sub(x, 1, alpha=3),
    "weighted_binary": lambda x: fn.binary_cross_entropy(x.sigmoid(), x.flip(1).sigmoid(), torch.arange(6.0)),
    "powers": lambda x: (
        x**2 + x.abs() ** 1.5 + 2**x + x.square() + (x.abs() + 1).rsqrt() + (x + 9).reciprocal()
    ),
    "exponentials": lambda x: (
        x.exp() + x.exp2() + x.expm1() + (x + 9).log() + (x + 9).log2() + (x + 9).log10()
    ),
    "small_expm1": lambda x: (x * 1e-6).expm1() * 1e6,
    "trigonometry": lambda x: (
        x.sin() + x.cos() + (x / 4).tan() + x.sinh() + x.cosh() + x.tanh() + x.erf() + x.erfc()
    ),
    "inverses": lambda x: (
        x.atan() + (x / 5).asin() + 2 * (x / 5).acos() + x.asinh() + (x + 9).acosh() + (x / 5).atanh()
    ),
    "atan2": lambda x: torch.atan2(x, x.flip(1)),
    "rounding": lambda x: (
        x + x.floor() + x.ceil() + x.round() + x.trunc() + x.sign() + x.round(decimals=1) + x.frac()
    ),
    "remainders": lambda x: x % 0.7 + x.fmod(0.7) + x % -0.6 + (x.detach() // 0.3),
    "integers": lambda x: (
        whole(x) // 2 + whole(x) % -3 + whole(x).div(2, rounding_mode="trunc") + whole(x) ** 3
    ),
    "bits": lambda x: (
        (whole(x) & 5) + (whole(x) | 2) + (whole(x) ^ 3) + ~whole(x) + (whole(x) >> 1) + (whole(x) << 2)
    ),
    "promotion": lambda x: (whole(x) / 2 + (whole(x) > 0.5) + x.double() * (x > 0)).float(),
    "logic": lambda x: ((x > 0) & (x <= 1) | (x != x.flip(1)) ^ (x >= -1)) * torch.logical_not(whole(x) == 1),
    "specials": lambda x: (
        x.detach().log().isnan(),
        (1 / whole(x)).isinf(),
        (1 / whole(x)).isfinite(),
        x.detach().log().nan_to_num(),
    ),
    "clamp": lambda x: (
        corners(x).clamp(-1, 1)
        + corners(x).clamp(min=0)
        + corners(x).clamp_max(2)
        + corners(x).clamp(corners(x).flip(1))
    ),
    "extremes": lambda x: torch.maximum(corners(x), corners(x).flip(1)) + 2 * torch.min(x, x.flip(1)),
    "where": lambda x: torch.where(x > 0, x, 0.5) + x.masked_fill(x < -1, 3) + torch.lerp(x, x * x, 0.3),
    "relus": lambda x: sum(
        f(corners(x)) * k for k, f in enumerate([fn.relu, fn.relu6, fn.leaky_relu, fn.hardtanh], 1)
    ),
    "hard": lambda x: fn.hardswish(corners(x)) + fn.hardsigmoid(corners(x)) + fn.threshold(corners(x), 1, 7),
    "elus": lambda x: fn.elu(corners(x), 0.5) + fn.selu(x) + fn.celu(x, 2),
    "smooth": lambda x: fn.gelu(x) + fn.gelu(x, approximate="tanh") + fn.silu(x) + fn.mish(x) + x.sigmoid(),
    "far_out": lambda x: (fn.softplus(x * 100, 2) + fn.logsigmoid(corners(x) * 50) + fn.elu(x * 100)) / 100,
    "decomposed": lambda x: (
        fn.softshrink(x)
        + fn.tanhshrink(x)
        + fn.softsign(x)
        + torch.addcmul(x, x, x)
        + torch.logaddexp(x, -x * x)
    ),
    "glu": lambda x: fn.glu(x),
    "prelu": lambda x: fn.prelu(x, x[0].detach() * 0 + 0.3),
    "xlogy": lambda x: torch.xlogy(whole(x).float(), x.abs()),
}
SHAPES = {
    "views": lambda x: (
        x.view(-1, 2, 3).permute(2, 0, 1).transpose(0, 2).unsqueeze(1).flatten(1, 2).movedim(0, -1)
    ),
    "slices": lambda x: (x[:, 1:5:2], x[:, -1], x[:, -2:], x.narrow(1, 2, 3), x[0], x[:, 4:2]),
    "splits": lambda x: (
        *x.split([1, 5], 1),
        *x.chunk(3, 1),
        *x.chunk(4, -1),
        *x.unbind(1),
        *x.tensor_split(4, 1),
    ),
    "joins": lambda x: (torch.cat([x, whole(x)], 1), torch.stack([x, -x], -1), torch.hstack([x, x])),
    "along_the_batch": lambda x: (*torch.cat([x, x * x]).chunk(2), x.flip(0), x.roll(1, 0), x.repeat(2, 1)),
    "repeats": lambda x: (
        x.repeat(1, 2, 2),
        x[:, None].expand(-1, 3, -1),
        x.repeat_interleave(2, 1),
        x.roll(-2, 1),
    ),
    "pads": lambda x: (
        fn.pad(x, (1, 2)),
        fn.pad(x, (-1, 2), value=3),
        fn.pad(x[:, None], (2, 1), "circular"),
    ),
    "triangles": lambda x: (
        (x @ x.T).tril(),
        (x @ x.T).triu(1),
        (x @ x.T).diagonal(),
        x.view(-1, 2, 3).diagonal(1, 1, 2),
    ),
    "unfold": lambda x: (
        x.unfold(1, 3, 2),
        x.unfold(1, 2, 2),
        x.as_strided((x.shape[0], 2), (6, 2), 1),
        x.diag_embed(),
    ),
    "new": lambda x: (
        x * torch.arange(1, 13, 2)
        + torch.linspace(0, 1, 6)
        + x.new_full((6,), 2)
        + torch.tensor([1.0, 2] * 3)
    ),
    "sizes": lambda x: (
        x / (x.shape[0] + 1) + torch.eye(x.shape[0]).sum(1, True) * torch.arange(x.shape[0])[:, None]
    ),
    "rotary": lambda x: torch.view_as_real(
        torch.view_as_complex(x.view(-1, 3, 2))[:, 1:] * torch.polar(x[:, :2] ** 2, x[:, 4:]) + x[:, :1] * 2
    ),
    "halves": lambda x: (
        x + x.detach().round(decimals=1).half().float(),
        (whole(x) * 64.25 + 0.5).bfloat16().float(),
        (whole(x) * 20484.0).half().isinf(),
        (x.detach() * 1e-6).half().float() * 1e6,
    ),
    "repeat_each": lambda x: x.repeat_interleave(torch.tensor([0, 3, 1, 0, 2, 1]), 1, output_size=7),
    "gather": lambda x: (
        x.gather(1, labels(x, 6)[:, :4]),
        x.index_select(1, torch.tensor([5, 0, 0])),
    ),
    "index": lambda x: (
        x[torch.arange(x.shape[0]), labels(x[:, 0], 6) - 3],
        x[:, [0, -1]],
        x[rank_of_rows(x)],
    ),
    "index_apart": lambda x: x.view(-1, 2, 1, 3)[:, [0, 1], :, [2, 0]],
    "embedding": lambda x: fn.embedding(labels(x, 3), x.sum(0).view(3, 2), padding_idx=1),
    "bags": lambda x: (
        fn.embedding_bag(labels(x, 3), x.sum(0).view(3, 2), padding_idx=-2),
        fn.embedding_bag(torch.tensor([0, 2, 1]), x.sum(0).view(3, 2), torch.tensor([0, 2, 2]), mode="max"),
    ),
    "one_hot": lambda x: fn.one_hot(labels(x, 4), 4),
    "scatter": lambda x: (
        x.scatter(1, labels(x, 6), 2.0),
        x.scatter(1, x.argsort(1)[:, :2], x[:, :2] ** 2),
        x.scatter(1, labels(x, 6), x * x),
        whole(x).index_copy(1, torch.tensor([4, 1, 4]), whole(x)[:, :3] + 2**60),
        x.scatter_add(1, labels(x, 6), x),
    ),
    "scatter_reduce": lambda x: [
        x.scatter_reduce(1, labels(x, 6), x * 2, how, include_self=how != "mean")
        for how in ("amax", "mean", "prod")
    ],
    "index_add": lambda x: (
        x.index_add(1, torch.tensor([1, 1]), x[:, :2]) + x.index_fill(1, torch.tensor([2]), 5)
    ),
    "index_fill": lambda x: x.index_fill(1, torch.tensor([2, 5, 2]), x.sum()),
    "powers_of_integers": lambda x: [
        ((x * 2).long() ** (x.flip(1) * 50).long(), (x * 9).int() ** 5),
        [(x * 9).to(kind) << (x.flip(1) * 30).to(kind) for kind in (torch.int64, torch.int32)],
    ],
    "fractional_norm": lambda x: (x - x.detach().clamp(max=0)).norm(0.5, 1),
    "long_shifts": lambda x: [
        (x.abs() * 50).byte() >> (x.flip(1).abs() * 9).byte(),
        (x * 1e6).int() >> (x.flip(1) * 30).int(),
    ],
    "order_of_bools": lambda x: ((x > 0) < (x.flip(1) > 0), (x > 0) >= (x > 1), (x > 0).clamp_max(x < 1)),
    "zeros_and_nans": lambda x: [
        (torch.atan2(zeros := x.detach() * 0, x.detach().flip(1)), torch.atan2(zeros, zeros.flip(1))),
        (x.detach() // zeros, torch.xlogy(zeros, x.detach()), x.detach().clamp(zeros / zeros)),
    ],
    "slopes_at_zero": lambda x: (
        torch.sinc(zeros := x - x.detach()),
        torch.atan2(zeros, zeros.flip(1)),
        torch.special.xlog1py(zeros, x.abs()),
    ),
    "saved_statistics": lambda x: torch.native_layer_norm(x, [6], None, None, 1e-3),
    "mean_of_integers": lambda x: (x * 9).long().scatter_reduce(1, labels(x, 6), (x * 7).long(), "mean"),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x * x),
    "cumulative": lambda x: (
        x.cumsum(1),
        x.cumsum(0),
        x.cumprod(1),
        (x > 0).cumsum(1),
        x.repeat(1, 30).cumsum(1) / 30,
    ),
}
REDUCTIONS = {
    "sums": lambda x: (
        x.sum(),
        x.mean(0),
        x.sum((0, 1), True),
        x.prod(1),
        whole(x).sum(1),
        x.mean(-1, keepdim=True),
    ),
    "ties": lambda x: (
        corners(x).amax(1),
        *corners(x).max(1),
        *corners(x).min(0, True),
        corners(x).max(),
        x.argmin(),
    ),
    "truth": lambda x: ((x > 1).any(1), (x > -1).all(), whole(x).count_nonzero(1)),
    "spread": lambda x: (
        x.var(1),
        x.std(0),
        x.var(unbiased=False),
        *torch.var_mean(x, 1, correction=2),
        x.std(1, False, True),
    ),
    "norms": lambda x: (
        x.norm(),
        x.norm(1, 1),
        x.norm(3, 0),
        x.norm(math.inf, 1),
        fn.normalize(x),
        (x * 0).norm(dim=1),
    ),
    "distances": lambda x: (
        torch.cdist(x, x * 2),
        fn.cosine_similarity(x, x.flip(1) + 1),
        fn.pairwise_distance(x, -x),
    ),
    "logsumexp": lambda x: (x * 50).logsumexp(1) / 50,
    "sorting": lambda x: (
        *x.sort(1),
        *x.topk(2),
        *x.topk(1, largest=False),
        *corners(x).sort(dim=1, stable=True, descending=True),
        *x.median(1),
    ),
    "searchsorted": lambda x: [
        torch.searchsorted(whole(x).sort().values, whole(x * x), right=each) for each in (False, True)
    ],
    "range": lambda x: torch.aminmax(x.detach(), dim=1),
    "bucketize": lambda x: torch.bucketize(x.detach(), torch.tensor([-1.0, 0, 1])),
    "products": lambda x: (
        x @ x.sum(0),
        x.T @ x,
        torch.einsum("bi,bj->bij", x, x),
        x.view(-1, 2, 3) @ x.view(-1, 3, 2),
        torch.addmm(x[0], x, x.T @ x, beta=2, alpha=0.5),
    ),
    "softmax": lambda x: (x.softmax(0), x.log_softmax(1)),
    "cross_entropy": lambda x: [
        fn.cross_entropy(
            x, labels(x[:, 0], 6), torch.arange(1.0, 7), ignore_index=1, label_smoothing=0.1, reduction=how
        )
        for how in ("mean", "sum", "none")
    ],
    "contrastive": lambda x: fn.cross_entropy(x @ x.flip(1).T, torch.arange(x.shape[0])),
    "nll": lambda x: fn.nll_loss(x.view(-1, 2, 3), labels(x[:, :3], 2)),
    "regression": lambda x: [
        loss(x, x.flip(1) * 2) for loss in (fn.mse_loss, fn.l1_loss, fn.smooth_l1_loss, fn.huber_loss)
    ],
    "binary": lambda x: (
        fn.binary_cross_entropy(x.sigmoid(), x.flip(1).sigmoid()),
        fn.binary_cross_entropy_with_logits(corners(x), (x > 0.5).float(), pos_weight=torch.arange(6.0)),
    ),
    "kl": lambda x: fn.kl_div(
        x.log_softmax(1), fn.one_hot(labels(x[:, 0], 6), 6).float(), reduction="batchmean"
    ),
    "margins": lambda x: (
        fn.triplet_margin_loss(x, x * x, -x),
        fn.margin_ranking_loss(x, x * x, x.detach().sign(), 0.1),
        fn.multi_margin_loss(x, labels(x[:, 0], 6)),
    ),
}
# PyTorch traces these for one batch size only.
FIXED_BATCH = {
    "soft_targets": lambda x: fn.cross_entropy(
        x, x.flip(1).softmax(1), torch.arange(1.0, 7), label_smoothing=0.2
    ),
    "filters_of_each_row": lambda x: fn.conv1d(x[None], x[:, None, :3], groups=x.shape[0]),
    "take_along": lambda x: x.take_along_dim(labels(x, 6), 1),
    "fill_diagonal": lambda x: (x @ x.T).fill_diagonal_(0),
}


def heads(x):
    return x.view(-1, 2, 3, 1).expand(-1, -1, -1, 2) * torch.tensor([1.0, -0.5])


ATTENTION = {
    "causal": lambda x: fn.scaled_dot_product_attention(heads(x), heads(x), heads(x * x), is_causal=True),
    "blind_rows": lambda x: fn.scaled_dot_product_attention(
        heads(x), heads(x), heads(x), (x[:, :3] > 0)[:, None, None]
    ),
    "additive": lambda x: fn.scaled_dot_product_attention(
        heads(x), heads(x), heads(x), x[:, None, None, :3], scale=0.3
    ),
    "grouped": lambda x: fn.scaled_dot_product_attention(
        heads(x), heads(x)[:, :1], heads(x)[:, 1:], enable_gqa=True
    ),
}


def assign_slices(x):
    y = x.clone()
    row = y[:, 1:4]
    y[:, 2] = x[:, 0] * 3
    row *= 2
    y.view(-1, 2, 3).transpose(1, 2)[:, 0].add_(1)
    return y, row


def assign_by_index(x):
    y = x * 2
    y[x > 1] = 0.5
    y[torch.arange(x.shape[0]), labels(x[:, 0], 6)] += x[:, 1]
    return y


def in_place_forms(x):
    y = torch.empty_like(x)
    torch.mul(x.detach(), 2, out=y)
    copied = x.reshape(-1, 3, 2).transpose(1, 2).reshape(-1, 6)
    return (x + 0).mul_(y).relu_(), (x * 2).unsqueeze_(1), copied.zero_() + x


def without_gradient(x):
    with torch.no_grad():
        scale = x * x
        with torch.enable_grad():
            inner = x.sin()
    return x * scale + x.detach() * x + x.data.cos() * x + inner


def unrecorded_change(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    kept = x.detach().clone()
    kept += x
    return y + kept


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient.neg() * context.factor, None


class Quantize(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x.sign() * scale, x.argmax(1), x @ x.T

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context, gradient, _, other):
        x, scale = context.saved_tensors
        passed = gradient.clone()
        passed[x.abs() > 1] = 0
        return passed / scale - other @ x, torch.cat([gradient[:, 3:], gradient[:, :3]], 1).mean(0)


class Smoothed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.round()

    @staticmethod
    def backward(_, gradient):
        return fn.avg_pool1d(gradient.cumsum(1), 3, 1, 1)


def own_backward(x, reverse=Reverse.apply):
    with torch.no_grad():
        constant = reverse(x, 2)
    return reverse(x, 0.5) * constant, Quantize.apply(x, x.mean(0) + 2), Smoothed.apply(x)


def checkpoints(x):
    return [torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=each) for each in (True, False)]


_AUTOGRAD = (
    assign_slices,
    assign_by_index,
    in_place_forms,
    without_gradient,
    unrecorded_change,
    own_backward,
    checkpoints,
)
MUTATION = {function.__name__: function for function in _AUTOGRAD}
IMAGES = {
    "max_pool": lambda x: (
        *fn.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        fn.max_pool1d(x[:, 0], 2, dilation=2),
    ),
    "unpool": lambda x: fn.max_unpool2d(*fn.max_pool2d(x, 2, return_indices=True), 2),
    "adaptive_max": lambda x: (
        fn.adaptive_max_pool2d(x, 1),
        *fn.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    ),
    "avg_pool": lambda x: (
        fn.avg_pool2d(x, 3, 2, 1, True, False),
        fn.avg_pool2d(x, 2, divisor_override=3),
        fn.avg_pool3d(x, 2),
        fn.avg_pool1d(x[:, 0], 2),
    ),
    "adaptive_avg": lambda x: (fn.adaptive_avg_pool2d(x, 1), fn.adaptive_avg_pool2d(x, (3, None))),
    "nearest": lambda x: (
        fn.interpolate(x, scale_factor=1.5),
        fn.interpolate(x, (3, 8), mode="nearest-exact"),
    ),
    "linear": lambda x: (
        fn.interpolate(x, (7, 4), mode="bilinear", align_corners=True),
        fn.interpolate(x[:, 0], scale_factor=1.7, mode="linear"),
    ),
    "cubic": lambda x: (
        fn.interpolate(x, (7, 9), mode="bicubic"),
        fn.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    ),
    "edges": lambda x: (fn.pad(x, (1, 2, 0, 3), "reflect"), fn.pad(x, (2, 0, 1, 1), "replicate")),
    "pixels": lambda x: (
        fn.pixel_shuffle(x, 2),
        fn.channel_shuffle(x, 2),
        fn.unfold(x, 2),
        fn.fold(fn.unfold(x, 2), (5, 6), 2),
    ),
    "grid_sample": lambda x: fn.grid_sample(x, x[:, :2].permute(0, 2, 3, 1) / 2, align_corners=False),
}
LAYERS = {
    "conv": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), 1, groups=2),
    "conv_same": lambda: nn.Conv2d(4, 2, 3, padding="same", dilation=2, padding_mode="reflect"),
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, padding="same")),
    "conv3d": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 2)),
    "transposed": lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
    "transposed_dilated": lambda: nn.ConvTranspose2d(4, 2, 2, 1, 0, 1, dilation=2),
    "batch_norm": lambda: nn.BatchNorm2d(4, momentum=0.3),
    "frozen_batch_norm": lambda: nn.BatchNorm2d(4).eval(),
    "instance_norm": lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "layer_norm": lambda: nn.LayerNorm([5, 6]),
    "rms_norm": lambda: nn.RMSNorm(6),
    "local_response": lambda: nn.LocalResponseNorm(2),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)),
    "spectral_norm_hook": lambda: nn.utils.spectral_norm(nn.Conv2d(4, 3, 1)),
}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True), 1)

    def forward(self, x):
        return self.layers(x, torch.ones(3, 3, dtype=torch.bool).triu(1), x[:, :, 0] > 9)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.join = nn.LSTMCell(4, 2), nn.Bilinear(2, 2, 3)

    def forward(self, x):
        return self.join(*self.cell(x[:, 1], self.cell(x[:, 0])))


class FinalStates(nn.Module):
    """PyTorch's own tracing gives them an axis too many."""

    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(4, 3, batch_first=True), nn.GRUCell(4, 3)

    def forward(self, x):
        hidden, cell = self.lstm(x)[1]
        return self.cell(x[:, 0], hidden[-1]), cell / cell.size(1) + cell.dim()


SEQUENCES = {
    "final_states": FinalStates,
    "lstm": lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True, proj_size=2),
    "gru": lambda: nn.GRU(4, 3, batch_first=True),
    "rnn": lambda: nn.RNN(4, 3, batch_first=True, nonlinearity="relu", bias=False),
    "cell": Cell,
    "transformer": Transformer,
}
