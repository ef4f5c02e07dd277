"""Results that several test modules look at. Each is checked once for each process."""

import os
from functools import cache

import numpy as np

import opdiff

OLD = "paddle@3.0.0"
HOSTILE = '<script>alert(1)</script> @octocat #12 ``` | [a](b) $x$ """\x1b[31m\nimport os'


def floats(*values, shape=None, dtype="float32"):
    return f'Tensor({shape or [len(values)]},"{dtype}",values=[{",".join(map(str, values))}])'


LINES = {
    "logit": f"paddle.Tensor.logit({floats(-0.5, 0.3, 1.5)}, ) upstream=[1]",
    "reciprocal": f"paddle.reciprocal({floats(1e-20, 0.5)}, ) upstream=[1e-05,1]",
    "embedding": 'paddle.nn.functional.embedding(Tensor([5, 3],"int64"), Tensor([4, 2],"float32"), padding_idx=1)',
    "label": f"paddle.nn.functional.binary_cross_entropy({floats(0.2, 0.7)}, {floats(0, 1)}, {floats(1, 2)})",
    "gather": f"paddle.gather({floats(1, 2, 3, shape=[2, 3])}, {floats(2, 0, dtype='int64')}, axis=1)",
    "tie": f"paddle.max({floats(4, 1, 4)}) upstream=[1]",
    "shape": f"paddle.unique({floats('nan', 3, 5, 3)})",
    "dtype": f"paddle.cumsum({floats(2000000000, 2000000000, dtype='int32')}, axis=0)",
    "raises": 'paddle.mean(Tensor([3, 0, 2],"float32"), axis=-1)',
    "identical": 'paddle.abs(Tensor([2, 3, 4],"float32"))',
    "rounding": 'paddle.matmul(Tensor([9, 700],"float32"), Tensor([700, 5],"float32"))',
    "scalar": 'paddle.sin(Tensor([],"float64"))',
    "empty": 'paddle.sin(Tensor([0, 3],"float32"))',
    "complex": 'paddle.conj(Tensor([4, 3],"complex64"))',
    "bool": 'paddle.logical_not(Tensor([4, 3],"bool"))',
    "bfloat16": 'paddle.transpose(Tensor([40, 30],"bfloat16"), list[1,0])',
    "random": "paddle.rand(list[2,3])",
    "rejected": 'paddle.matmul(Tensor([2, 3],"float32"), Tensor([4, 5],"float32"))',
    "no-kernel": 'paddle.reciprocal(Tensor([2],"float16"))',
    "no-twin": 'paddle.logitt(Tensor([2],"float32"))',
    "too-large": 'paddle.sin(Tensor([1000000, 1000000, 1000],"float32"))',
    "invalid": 'paddle.sin(Tensor([2],"float32"',
}


def double(x):
    return x * 2


def die(x):
    os.abort()


def complain(x, text):
    raise ValueError(text)


def ignore(x, text):
    return x * 2


PAIRS = {
    "crash": lambda: opdiff.Case.pair(die, double, np.ones(3, np.float32)),
    "hostile": lambda: opdiff.Case.pair(complain, ignore, np.ones(3, np.float32), HOSTILE),
}
NAMES = [*LINES, *PAIRS]


@cache
def result(name):
    return opdiff.check(PAIRS[name]()) if name in PAIRS else opdiff.check(LINES[name], OLD)
