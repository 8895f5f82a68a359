"""WRN-28-2 and ResNet-18 in plain PyTorch."""

import torch
from torch import nn


def _build_convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def _build_activation(width: int, slope: float = 0.0) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.LeakyReLU(slope) if slope else nn.ReLU()]


class _Residual(nn.Module):
    def __init__(self, path: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.path, self.shortcut = nn.Sequential(*path), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x) + self.shortcut(x)


def _build_classifier(layers: list[nn.Module], width: int, class_count: int) -> nn.Module:
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, class_count)
    )


def build_wide_resnet(class_count: int) -> nn.Module:
    layers, width = [_build_convolution(3, 16)], 16
    for outputs in sorted([32, 64, 128] * 4):
        stride = 2 if outputs > max(width, 32) else 1
        path = [*_build_activation(width, 0.1), _build_convolution(width, outputs, 3, stride)]
        path += [*_build_activation(outputs, 0.1), _build_convolution(outputs, outputs)]
        shortcut = [_build_convolution(width, outputs, 1, stride)] if outputs > width else []
        layers, width = [*layers, _Residual(path, shortcut)], outputs
    return _build_classifier(layers + _build_activation(width, 0.1), width, class_count)


def build_resnet18(class_count: int) -> nn.Module:
    layers, width = (
        [_build_convolution(3, 64, 7, 2), *_build_activation(64), nn.MaxPool2d(3, 2, 1)],
        64,
    )
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        path = [
            _build_convolution(width, outputs, 3, outputs // width),
            *_build_activation(outputs),
        ]
        path += [_build_convolution(outputs, outputs), nn.BatchNorm2d(outputs)]
        shortcut = [_build_convolution(width, outputs, 1, 2), nn.BatchNorm2d(outputs)]
        layers += [_Residual(path, shortcut if outputs > width else []), nn.ReLU()]
        width = outputs
    return _build_classifier(layers, width, class_count)
