"""The benchmark's models in PyTorch. Allot and ONNX Runtime get their exports."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from cnns import CLASSES, alexnet, relu, resnet50
from gpt_ir import GptShape
from torch import Tensor, nn
from torch.nn import functional

GPT = GptShape(vocabulary=8192, length=128, width=256, heads=4, layers=4)
DISTILBERT = GptShape(vocabulary=30522, length=128, width=768, heads=12, layers=6)


def classifier(features: list[nn.Module], side: int, head: list[nn.Module]) -> nn.Module:
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(side), nn.Flatten(), *head)


def vgg(counts: tuple[int, ...] = (2, 2, 3, 3, 3)) -> nn.Module:
    """With that many convolutions in each stage. The default is VGG-16."""
    features, channels = [], 3
    for width, count in zip((64, 128, 256, 512, 512), counts, strict=True):
        for _ in range(count):
            features += [nn.Conv2d(channels, width, 3, padding=1), relu()]
            channels = width
        features.append(nn.MaxPool2d(2))
    head = [nn.Linear(512 * 7 * 7, 4096), relu(), nn.Dropout(), nn.Linear(4096, 4096), relu(), nn.Dropout()]
    return classifier(features, 7, [*head, nn.Linear(4096, CLASSES)])


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, shape: GptShape) -> None:
        super().__init__()
        self.heads, width = shape.heads, shape.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Causal unless it has a mask."""
        parts = (
            part(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(*parts, mask, is_causal=mask is None)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(self.norm1(x))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    """Gives a row of logits for each token."""

    def __init__(self, shape: GptShape) -> None:
        super().__init__()
        self.token = nn.Embedding(shape.vocabulary, shape.width)
        self.position = nn.Parameter(0.02 * torch.randn(shape.length, shape.width))
        self.blocks = nn.Sequential(*(Block(shape) for _ in range(shape.layers)))
        self.norm, self.head = nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.token(tokens) + self.position))).flatten(0, 1)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.body = nn.Sequential(conv_norm(inputs, width, 3, stride), relu(), conv_norm(width, width, 3))
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet18() -> nn.Module:
    blocks = [BasicBlock(*widths) for widths in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    return classifier(
        [conv_norm(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1), *blocks], 1, [nn.Linear(512, CLASSES)]
    )


def dcgan_generator() -> nn.Module:
    layers = [nn.ConvTranspose2d(100, 512, 4, bias=False)]
    for inputs, outputs in pairwise((512, 256, 128, 64, 3)):
        layers += [nn.BatchNorm2d(inputs), relu(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)]
    return nn.Sequential(*layers, nn.Tanh())


class Hinge(nn.Module):
    """Eleven parameters. It gives its own loss, which is a norm over the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(10, 1)

    def forward(self, x: Tensor, signs: Tensor) -> Tensor:
        return (1 - signs * self.score(x)).relu().square().sum().sqrt()


class DistilBert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Embedding(DISTILBERT.vocabulary, DISTILBERT.width)
        self.position = nn.Parameter(0.02 * torch.randn(DISTILBERT.length, DISTILBERT.width))
        self.norm = nn.LayerNorm(DISTILBERT.width)
        self.blocks = nn.ModuleList(Block(DISTILBERT) for _ in range(DISTILBERT.layers))

    def forward(self, tokens: Tensor, padding: Tensor) -> Tensor:
        x = self.norm(self.token(tokens) + self.position)
        for block in self.blocks:
            x = block.norm1(x + block.attend(x, padding[:, None, None, :]))
            x = block.norm2(x + block.down(functional.gelu(block.up(x))))
        return x


def images(rows: int) -> list[Tensor]:
    return [torch.rand(rows, 3, 224, 224)]


def tokens(shape: GptShape, rows: int) -> Tensor:
    return torch.randint(shape.vocabulary, (rows, shape.length))


@dataclass(frozen=True)
class Model:
    make: Callable[[], nn.Module]
    inputs: Callable[[int], list[Tensor]] = images
    batch: int = 1
    # As Allot's flag spells it.
    loss: str = "cross-entropy"
    steps: int = 5

    def criterion(self, output: Tensor) -> Callable[[Tensor], Tensor]:
        """The loss of outputs like this one, against a fixed random target."""
        if self.loss == "cross-entropy":
            labels = torch.randint(output.shape[1], output.shape[:1])
            return lambda logits: functional.cross_entropy(logits, labels)
        target = torch.rand(output.shape)
        return (
            (lambda pixels: functional.mse_loss(pixels, target))
            if self.loss == "mse"
            else (lambda loss: loss)
        )

    def export(self, path: Path, trains: bool) -> None:
        inputs = self.inputs(3)
        names = [f"input{index}" for index in range(len(inputs))]
        torch.onnx.export(
            self.make().train(trains),
            tuple(inputs),
            path,
            input_names=names,
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in names},
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=17,
        )


TRAINED = {
    "alexnet": Model(alexnet, batch=32),
    "vgg11": Model(lambda: vgg((1, 1, 2, 2, 2)), batch=8),
    "resnet18": Model(resnet18, batch=16),
    "dcgan": Model(dcgan_generator, lambda rows: [torch.randn(rows, 100, 1, 1)], 64, "mse"),
    "gpt": Model(lambda: Gpt(GPT), lambda rows: [tokens(GPT, rows)], 8),
    "hinge": Model(
        Hinge, lambda rows: [torch.randn(rows, 10), torch.randn(rows, 1).sign()], 100, "output:output", 500
    ),
}
SERVED = {
    "resnet50": Model(resnet50),
    "distilbert": Model(
        DistilBert, lambda rows: [tokens(DISTILBERT, rows), torch.zeros(rows, DISTILBERT.length)]
    ),
}
