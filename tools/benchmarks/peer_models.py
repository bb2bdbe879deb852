"""The benchmark's models in PyTorch. Allot and ONNX Runtime get their exports."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_step import CLASSES, Block, Gpt, alexnet, classifier, conv_norm, relu, resnet50, vgg
from workloads import GptShape

GPT = GptShape(vocabulary=8192, length=128, width=256, heads=4, layers=4)
DISTILBERT = GptShape(vocabulary=30522, length=128, width=768, heads=12, layers=6)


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
