"""Check a function with a planted fault against an honest one."""

import numpy as np

import opdiff


def check(faulty, honest, *values, dtype="float32", upstream=None, **options):
    arrays = [v if isinstance(v, np.ndarray) else np.array(v, dtype) for v in values]
    case = opdiff.Case.pair(faulty, honest, *arrays)
    return opdiff.check(
        case if upstream is None else case.with_upstream(upstream), "torch", "torch", **options
    )


def findings(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


def with_gradient(function, change):
    """The function, with its input's gradient changed."""

    def changed(x):
        x = x.clone()
        if x.requires_grad:
            x.register_hook(lambda gradient: change(gradient, x.detach()))
        return function(x)

    return changed


def sine(x):
    return x.sin()
