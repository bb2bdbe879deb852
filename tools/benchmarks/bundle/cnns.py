"""AlexNet and ResNet-50 in PyTorch, with the parameter names of torchvision and of examples/."""

# mypy: allow-subclassing-any

from collections import OrderedDict
from itertools import pairwise

from torch import Tensor, nn

CLASSES = 1000


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def alexnet(dropout: float = 0.5) -> nn.Module:
    features = [nn.Conv2d(3, 64, 11, stride=4, padding=2), relu(), nn.MaxPool2d(3, 2)]
    features += [nn.Conv2d(64, 192, 5, padding=2), relu(), nn.MaxPool2d(3, 2)]
    for inputs, outputs in pairwise((192, 384, 256, 256)):
        features += [nn.Conv2d(inputs, outputs, 3, padding=1), relu()]
    head: list[nn.Module] = []
    for inputs in (256 * 6 * 6, 4096):
        head += [nn.Dropout(dropout), nn.Linear(inputs, 4096), relu()]
    return named(
        features=nn.Sequential(*features, nn.MaxPool2d(3, 2)),
        avgpool=nn.AdaptiveAvgPool2d(6),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(*head, nn.Linear(4096, CLASSES)),
    )


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.conv1, self.bn1 = conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = conv(width, outputs, 1), nn.BatchNorm2d(outputs)
        projection = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if inputs != outputs else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        result: Tensor = self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()
        return result


def resnet50() -> nn.Module:
    stages, channels = {}, 64
    for number, (width, count) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), 1):
        first = Bottleneck(channels, width, 1 if number == 1 else 2)
        channels = 4 * width
        rest = (Bottleneck(channels, width, 1) for _ in range(count - 1))
        stages[f"layer{number}"] = nn.Sequential(first, *rest)
    return named(
        conv1=conv(3, 64, 7, 2),
        bn1=nn.BatchNorm2d(64),
        relu=relu(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        **stages,
        avgpool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(channels, CLASSES),
    )
