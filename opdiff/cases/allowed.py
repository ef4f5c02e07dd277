"""Which names a line may call. Lines are pasted from the web, so they can only name operators.

This is the first of two gates. Before a worker calls a name that the operator table doesn't have,
it also checks that the framework itself counts the function as an operator.
"""

from __future__ import annotations

import re

_NAMESPACE = re.compile(
    r"""(?: paddle (?: \.(?: Tensor | _C_ops | linalg | fft | signal | geometric | autograd | tensor
                           | nn\.(?:functional|quant|utils) | vision\.ops | audio\.functional
                           | (?:incubate|sparse) (?:\.nn\.functional)? ) )?
          | torch (?: \.(?: Tensor | linalg | fft | special | nn\.functional ) )? )
        \. (?P<name> [A-Za-z]\w* | __\w+__ )""",
    re.VERBOSE | re.ASCII,
)
_ACTS_ON_THE_WORLD = re.compile(
    r"load|save|file|import|compile|script|hook|print|summary|flops|seed|share_memory|py_?func|run_|"
    r"(^|_)(set|enable|disable|register|use)_(?!$|value)|_func$|^(apply|map2?)_?$"
)
_BINARY = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER = "abs neg pos invert eq ne lt le gt ge getitem setitem len nonzero bool int float complex index"
_OPERATORS = {f"__{form}{name}__" for name in _BINARY.split() for form in ("", "r", "i")}
_OPERATORS |= {f"__{name}__" for name in _OTHER.split()}

_registered: set[str] = set()


def allow(api: str) -> None:
    """Admit a name that has been given a twin."""
    _registered.add(api)


def is_allowed(api: str) -> bool:
    if api in _registered:
        return True
    if not (match := _NAMESPACE.fullmatch(api)):
        return False
    name = match["name"]
    return name in _OPERATORS if name.startswith("__") else not _ACTS_ON_THE_WORLD.search(name.lower())
