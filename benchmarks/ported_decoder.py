"""A second port, unlike the first: other names and nesting, channels last, masks, and settings inside `forward`.

Its mistakes were written after the code, to see how that fares on a model that it was not developed on.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import paddle
import torch
from paddle import nn as pnn
from torch import nn as tnn

Tensor = Any
PF, TF = pnn.functional, tnn.functional
WIDTH, WORDS = 16, 20

# The layer that each mistake belongs to.
MISTAKES = {
    "the normalisation's mean": "", "nearest for bilinear": "vision", "exclusive in a call": "vision",
    "relu6 for relu": "vision.unit", "dilation": "vision.unit.op", "eval mode": "vision.unit.norm",
    "positions from 1": "", "the sinusoid's base": "", "a mask that sees ahead": "",
    "a mask that is not inverted": "", "an RMS norm's epsilon": "stack.0.pre", "the unbiased variance": "stack.1.post",
    "heads split the other way": "stack.0.mix", "a scale by the width": "stack.1.mix", "gelu's approximation in a call": "stack.0",
    "the gate's halves swapped": "stack.1", "a branch without gradients": "stack.0", "a frozen bias": "stack.1.up",
    "an untied head": "head", "a sum for a mean": "", "Nesterov": "optimizer", "the learning rate": "optimizer",
    "L2 decay": "optimizer", "a parameter left out": "optimizer",
}  # fmt: skip


def sinusoid(base: float) -> Any:
    return np.sin(np.arange(32)[:, None] / base ** (np.arange(WIDTH) / WIDTH))


class TorchRMS(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = tnn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class TorchAttention(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.c_attn, self.c_proj = tnn.Linear(WIDTH, 3 * WIDTH), tnn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (z.unflatten(-1, (2, -1)).transpose(1, 2) for z in self.c_attn(x).chunk(3, -1))
        return self.c_proj(TF.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))


class TorchBlock(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = TorchRMS(), TorchAttention(), tnn.LayerNorm(WIDTH)
        self.fc, self.proj = tnn.Linear(WIDTH, 4 * WIDTH), tnn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x), mask)
        gate, value = self.fc(self.ln_2(x)).chunk(2, -1)
        return x + self.proj(TF.gelu(gate) * value)


class TorchEncoder(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = tnn.Conv2d(3, WIDTH, 3, padding=1), tnn.BatchNorm2d(WIDTH), tnn.ReLU(inplace=True)
        self.features = tnn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        x = self.features(TF.interpolate(image, scale_factor=2, mode="bilinear"))
        return TF.avg_pool2d(x, 5, 4, 1).flatten(2).transpose(1, 2)


class TorchCaptioner(tnn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.wte = TorchEncoder(), tnn.Embedding(WORDS, WIDTH)
        self.register_buffer("table", torch.tensor(sinusoid(10000)).float(), persistent=False)
        self.cross = tnn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.h, self.lm_head = (
            tnn.ModuleList([TorchBlock(), TorchBlock()]),
            tnn.Linear(WIDTH, WORDS, bias=False),
        )
        self.lm_head.weight = self.wte.weight
        self.encoder.features[1].weight.data *= 4

    def forward(self, image: Tensor, ids: Tensor) -> Tensor:
        seen, length = self.encoder((image - 0.45) / 0.25), ids.shape[1]
        x = self.wte(ids) + self.table[:length]
        hidden = torch.arange(seen.shape[1]).expand(length, -1) % 3 == 0
        x = x + self.cross(x, seen, seen, attn_mask=hidden)[0]
        for block in self.h:
            x = block(x, torch.ones(length, length).tril().bool())
        return self.lm_head(x)


class Ported(pnn.Layer):
    def __init__(self, wrong: set[str], path: str = "") -> None:
        super().__init__()
        self.wrong = {name for name in wrong if MISTAKES[name] == path}


class Norm(Ported):
    def __init__(self, wrong: set[str], path: str) -> None:
        super().__init__(wrong, path)
        self.gamma = self.create_parameter([WIDTH])
        self.beta = self.create_parameter([WIDTH]) if path.endswith("post") else None

    def forward(self, x: Tensor) -> Tensor:
        if self.beta is None:
            return (
                x / paddle.sqrt((x * x).mean(-1, keepdim=True) + (1e-5 if self.wrong else 1e-6)) * self.gamma
            )
        variance = x.var(-1, unbiased=bool(self.wrong), keepdim=True)
        return (x - x.mean(-1, keepdim=True)) / paddle.sqrt(variance + 1e-5) * self.gamma + self.beta


class Mix(Ported):
    def __init__(self, wrong: set[str], path: str) -> None:
        super().__init__(wrong, path)
        self.out, self.softmax, self.qkv = (
            pnn.Linear(WIDTH, WIDTH),
            pnn.Softmax(),
            pnn.Linear(WIDTH, 3 * WIDTH),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if "heads split the other way" in self.wrong:
            q, k, v = self.qkv(x).reshape([0, 0, 2, 3, -1]).transpose([3, 0, 2, 1, 4])
        else:
            q, k, v = self.qkv(x).reshape([0, 0, 3, 2, -1]).transpose([2, 0, 3, 1, 4])
        scores = paddle.matmul(q, k, transpose_y=True) / math.sqrt(
            WIDTH if "a scale by the width" in self.wrong else WIDTH / 2
        )
        weights = self.softmax(scores + (mask.astype(scores.dtype) - 1) * 1e9)
        return self.out((weights @ v).transpose([0, 2, 1, 3]).flatten(2))


class Block(Ported):
    def __init__(self, wrong: set[str], path: str) -> None:
        super().__init__(wrong, path)
        self.pre, self.post, self.mix = (
            Norm(wrong, f"{path}.pre"),
            Norm(wrong, f"{path}.post"),
            Mix(wrong, f"{path}.mix"),
        )
        self.up, self.down = pnn.Linear(WIDTH, 4 * WIDTH), pnn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        with paddle.set_grad_enabled("a branch without gradients" not in self.wrong):
            mixed = self.mix(self.pre(x), mask)
        x = x + mixed
        gate, value = self.up(self.post(x)).chunk(2, -1)[
            :: -1 if "the gate's halves swapped" in self.wrong else 1
        ]
        return x + self.down(PF.gelu(gate, "gelu's approximation in a call" in self.wrong) * value)


class Unit(Ported):
    def __init__(self, wrong: set[str]) -> None:
        super().__init__(wrong, "vision.unit")
        spread = 1 + ("dilation" in wrong)
        self.op = pnn.Conv2D(3, WIDTH, 3, padding=spread, dilation=spread, data_format="NHWC")
        self.norm = pnn.BatchNorm2D(WIDTH, data_format="NHWC")

    def forward(self, x: Tensor) -> Tensor:
        return (PF.relu6 if self.wrong else PF.relu)(self.norm(self.op(x)))


class Vision(Ported):
    def __init__(self, wrong: set[str]) -> None:
        super().__init__(wrong, "vision")
        self.unit = Unit(wrong)

    def forward(self, image: Tensor) -> Tensor:
        mode = "nearest" if "nearest for bilinear" in self.wrong else "bilinear"
        x = self.unit(PF.interpolate(image, scale_factor=2, mode=mode).transpose([0, 2, 3, 1]))
        x = PF.avg_pool2d(x, 5, 4, 1, exclusive="exclusive in a call" in self.wrong, data_format="NHWC")
        return x.flatten(1, 2)


class Captioner(Ported):
    def __init__(self, wrong: set[str]) -> None:
        super().__init__(wrong)
        self.stack = pnn.LayerList([Block(wrong, f"stack.{i}") for i in range(2)])
        self.words, self.vision, self.look = (
            pnn.Embedding(WORDS, WIDTH),
            Vision(wrong),
            pnn.MultiHeadAttention(WIDTH, 4),
        )
        self.places = paddle.to_tensor(sinusoid(1000 if "the sinusoid's base" in wrong else 10000), "float32")
        self.head = pnn.Linear(WIDTH, WORDS, bias_attr=False) if "an untied head" in wrong else None
        self.stack[1].up.bias.stop_gradient = "a frozen bias" in wrong
        if "eval mode" in wrong:
            self.vision.unit.norm.eval()

    def forward(self, image: Tensor, ids: Tensor) -> Tensor:
        mean = 0.5 if "the normalisation's mean" in self.wrong else 0.45
        seen, length, first = (
            self.vision((image - mean) / 0.25),
            ids.shape[1],
            int("positions from 1" in self.wrong),
        )
        x = self.words(ids) + self.places[first : first + length]
        hidden = paddle.arange(seen.shape[1]).expand([length, -1]) % 3 == 0
        x = x + self.look(x, seen, seen, hidden if "a mask that is not inverted" in self.wrong else ~hidden)
        for block in self.stack:
            x = block(
                x,
                paddle.ones([length, length])
                .tril(int("a mask that sees ahead" in self.wrong))
                .astype("bool"),
            )
        return self.head(x) if self.head else paddle.matmul(x, self.words.weight, transpose_y=True)


def arguments(wrong: set[str], seed: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of `check_model`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    ours, theirs, ids = Captioner(wrong), TorchCaptioner(), rng.integers(WORDS, size=(3, 7))
    reduction = "sum" if "a sum for a mean" in wrong else "mean"
    losses = (
        lambda out: pnn.CrossEntropyLoss(reduction=reduction)(out, paddle.to_tensor(ids)),
        lambda out: TF.cross_entropy(out.transpose(1, 2), torch.tensor(ids)),
    )
    optimizer = paddle.optimizer.Momentum(
        0.001 if "the learning rate" in wrong else 0.01,
        parameters=ours.parameters()[int("a parameter left out" in wrong) :],
        use_nesterov="Nesterov" in wrong,
        weight_decay=None if "L2 decay" in wrong else 1e-4,
    )
    optimizers = optimizer, torch.optim.SGD(theirs.parameters(), 0.01, 0.9, weight_decay=1e-4)
    image = rng.random((3, 3, 6, 6), "float32")
    return (ours, theirs, image, ids), {"loss": losses, "optimizers": optimizers, "steps": 2}
