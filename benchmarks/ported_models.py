"""Models written twice, as a porter would: for the benchmark of `check_model`. Each is right as it stands."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import paddle
import torch
from paddle import nn as pnn
from torch import nn as tnn

Tensor = Any
Port = tuple[Any, Any, tuple[Any, ...]]
"""The Paddle model, the torch model, and their inputs."""


class TorchBlock(tnn.Module):
    def __init__(self, width: int, out: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = tnn.Conv2d(width, out, 3, stride, 1, bias=False), tnn.BatchNorm2d(out)
        self.relu = tnn.ReLU(inplace=True)
        self.conv2, self.bn2 = tnn.Conv2d(out, out, 3, 1, 1, bias=False), tnn.BatchNorm2d(out)
        shortcut = tnn.Conv2d(width, out, 1, stride, bias=False), tnn.BatchNorm2d(out)
        self.downsample = tnn.Sequential(*shortcut) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.downsample(x) if self.downsample else x
        return self.relu(out)


class TorchResNet(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = tnn.Conv2d(3, 64, 7, 2, 3, bias=False), tnn.BatchNorm2d(64)
        self.relu, self.maxpool = tnn.ReLU(inplace=True), tnn.MaxPool2d(3, 2, 1)
        for i, (width, out) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            blocks = TorchBlock(width, out, out // width), TorchBlock(out, out, 1)
            setattr(self, f"layer{i}", tnn.Sequential(*blocks))
        self.avgpool, self.fc = tnn.AdaptiveAvgPool2d(1), tnn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


def resnet(seed: int, batch: int = 2) -> Port:
    """The Paddle side is Paddle's own ResNet-18."""
    x = _normal(seed, batch, 3, 64, 64)
    return paddle.vision.models.resnet18(), TorchResNet(), (x,)


def transformer(seed: int) -> Port:
    x = _normal(seed, 4, 24, 64)
    ours = pnn.TransformerEncoder(pnn.TransformerEncoderLayer(64, 4, 128, activation="gelu"), 3)
    theirs = tnn.TransformerEncoder(
        tnn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True), 3
    )
    return ours, theirs, (x,)


class PaddleTagger(pnn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = pnn.Embedding(50, 32), pnn.Linear(96, 5)
        self.lstm = pnn.LSTM(32, 48, 2, "bidirect", dropout=0.2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(ids))[0])


class TorchTagger(tnn.Module):
    """Its LSTM has time first, as is torch's default."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = tnn.Embedding(50, 32), tnn.Linear(96, 5)
        self.lstm = tnn.LSTM(32, 48, 2, bidirectional=True, dropout=0.2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(ids).transpose(0, 1))[0].transpose(0, 1))


def lstm(seed: int) -> Port:
    torch.manual_seed(seed)
    return PaddleTagger(), TorchTagger(), (np.random.default_rng(seed).integers(50, size=(4, 20)),)


class PaddleAttention(pnn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = pnn.Linear(16, 48), pnn.Linear(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.out(self.weigh(q @ k.transpose([0, 2, 1])) @ v)

    def weigh(self, scores: Tensor) -> Tensor:
        return pnn.functional.softmax(scores / math.sqrt(16), -1)


class TorchAttention(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = tnn.Linear(16, 48), tnn.Linear(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(tnn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1)))


class PaddleMixer(pnn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2 = pnn.LayerNorm(16), PaddleAttention(), pnn.LayerNorm(16)
        self.mlp = pnn.Sequential(pnn.Linear(16, 32), pnn.GELU(), pnn.Dropout(0.1), pnn.Linear(32, 16))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return self.add(x, self.mlp(self.norm2(x)))

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + branch


class TorchMixer(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2 = tnn.LayerNorm(16), TorchAttention(), tnn.LayerNorm(16)
        self.mlp = tnn.Sequential(tnn.Linear(16, 32), tnn.GELU(), tnn.Dropout(0.1), tnn.Linear(32, 16))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class PaddleHybrid(pnn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.stem = pnn.Sequential(
            *(pnn.Conv2D(3, 8, 3, 2, 1), pnn.BatchNorm2D(8), pnn.LeakyReLU(0.1), pnn.MaxPool2D(3, 2, 1)),
            *(
                pnn.Upsample(scale_factor=2, mode="bilinear"),
                pnn.Conv2D(8, 16, 3, padding=1),
                pnn.GroupNorm(4, 16),
            ),
            pnn.AvgPool2D(3, 2, 1, exclusive=False),
        )
        self.embed, self.mixer = pnn.Embedding(12, 16), PaddleMixer()
        self.encoder = pnn.TransformerEncoderLayer(16, 4, 32)
        self.gru, self.head = pnn.GRU(16, 16), pnn.Linear(16, 5)

    def forward(self, image: Tensor, ids: Tensor) -> Tensor:
        patches = self.stem(image).flatten(2).transpose([0, 2, 1])
        x = paddle.concat([patches, self.scaled(self.embed(ids))], 1)
        return self.head(self.gru(self.encoder(self.mixer(x)))[0].mean(1))

    def scaled(self, words: Tensor) -> Tensor:
        return words * 4


class TorchHybrid(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = tnn.Sequential(
            *(tnn.Conv2d(3, 8, 3, 2, 1), tnn.BatchNorm2d(8), tnn.LeakyReLU(0.1), tnn.MaxPool2d(3, 2, 1)),
            *(
                tnn.Upsample(scale_factor=2, mode="bilinear"),
                tnn.Conv2d(8, 16, 3, padding=1),
                tnn.GroupNorm(4, 16),
            ),
            tnn.AvgPool2d(3, 2, 1),
        )
        self.embed, self.mixer = tnn.Embedding(12, 16), TorchMixer()
        self.encoder = tnn.TransformerEncoderLayer(16, 4, 32, batch_first=True)
        self.gru, self.head = tnn.GRU(16, 16, batch_first=True), tnn.Linear(16, 5)

    def forward(self, image: Tensor, ids: Tensor) -> Tensor:
        x = torch.cat([self.stem(image).flatten(2).transpose(1, 2), self.embed(ids) * 4], 1)
        return self.head(self.gru(self.encoder(self.mixer(x)))[0].mean(1))


def hybrid(seed: int) -> Port:
    """Convolutions, attention, an embedding and a GRU: the model in which mistakes are planted."""
    inputs = _normal(seed, 4, 3, 16, 16), np.arange(24).reshape(4, 6) % 12
    return PaddleHybrid(), TorchHybrid(), inputs


def _normal(seed: int, *shape: int) -> Any:
    """Also seeds the weights that are drawn next."""
    torch.manual_seed(seed)
    paddle.seed(seed)
    return np.random.default_rng(seed).normal(size=shape).astype("float32")
