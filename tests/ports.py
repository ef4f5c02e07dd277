"""Small models in both frameworks, from their layers and a `forward`."""

import numpy as np
import paddle
import torch

import opdiff

pnn, tnn = paddle.nn, torch.nn
PF, TF = pnn.functional, tnn.functional


def model(base, forward, **parts):
    made = type("Model", (base,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def ours(forward, **parts):
    return model(pnn.Layer, forward, **parts)


def theirs(forward, **parts):
    return model(tnn.Module, forward, **parts)


def normal(*shape):
    torch.manual_seed(0)
    paddle.seed(0)
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def check(*args, **options):
    return opdiff.check_model(*args, progress=False, **options)


def blamed(findings):
    return [found.layer for found in findings if found.origin == "port"]
