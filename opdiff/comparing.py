"""Compare arrays, or the files that hold them."""

import os
from typing import Any

from opdiff.comparison.many import compare_all
from opdiff.errors import OpdiffError
from opdiff.nests import Content, as_array, leaves


def compare(
    a: Any,
    b: Any,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    worst: int = 10,
    names: tuple[str, str] = ("a", "b"),
) -> Any:
    """Compare two numpy, Paddle or torch arrays of one shape, or two dicts of them. `b` is the reference.

    A file stands for its arrays, as in `Recorded.load`.
    An element is a mismatch if |a - b| > atol + rtol * |b|. `worst` is how many of them are kept.
    """
    if isinstance(names, str) or len(set(names)) != 2:
        raise OpdiffError(f'names must be two different words, such as ("paddle", "torch"), not {names!r}')
    return compare_all(_content(a), _content(b), names, rtol, atol, worst)


def _content(source: Any) -> Content:
    if not isinstance(source, str | os.PathLike):
        return [(place, as_array(x)) for place, x in leaves(source)]
    from opdiff.sides.files import arrays_in  # some files need a framework, and so a side

    return [(place, x) for place, x in arrays_in(source) if x is None or x.dtype.kind != "U"]
