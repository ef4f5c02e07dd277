"""Which names a line may call. Lines are pasted from the web, so they can only name operators.

This is the first of two checks. Before a worker calls a name that the operator table doesn't have,
it also checks that the framework itself counts the function as an operator.
"""

import re

_NAMESPACE = re.compile(
    r"""(?: paddle (?: \.(?: Tensor | _C_ops | linalg | fft | signal | special | geometric | autograd | tensor
                           | functional
                           | nn\.(?:functional|quant|utils) | vision\.ops | audio\.functional
                           | (?:incubate|sparse|compat) (?:\.nn\.functional)? ) )?
          | torch (?: \.(?: Tensor | linalg | fft | special | nn\.functional ) )? )
        \. (?P<name> [A-Za-z]\w* | __\w+__ | (?<=^torch\.)_[a-z]\w* )""",
    re.VERBOSE | re.ASCII,
)
_HAS_SIDE_EFFECTS = re.compile(
    r"load|save|file|import|compile|script|hook|print|summary|flops|seed|share_memory|py_?func|run_|"
    r"(^|_)(set|enable|disable|register|use)_(?!$|value)|_func$|^(apply|map2?)_?$"
)
_BINARY = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER = "abs neg pos invert eq ne lt le gt ge getitem setitem len nonzero bool int float complex index"
_OPERATORS = {f"__{form}{name}__" for name in _BINARY.split() for form in ("", "r", "i")}
_OPERATORS |= {f"__{name}__" for name in _OTHER.split()}

_registered = {"paddle._C_ops._run_custom_op"}  # which runs only what a user has given a twin

_MODEL_PARTS = re.compile(
    r"(paddle|torch)\.(.+\.)?(nn|optim|optimizer|models)\.(\w+\.)*([A-Z]\w*|(?<=models\.)\w+)(\.\w+)?"
)


def allow(api: str) -> None:
    """Allow a name that has been given a twin."""
    _registered.add(api)


def is_allowed(api: str) -> bool:
    if api in _registered:
        return True
    if not (match := _NAMESPACE.fullmatch(api)):
        return False
    name = match["name"]
    return name in _OPERATORS if name.startswith("__") else not _HAS_SIDE_EFFECTS.search(name.lower())


def refusal(api: str) -> str:
    """Why a line can't call this name."""
    if _MODEL_PARTS.fullmatch(api):
        return (
            f"{api[:80]} is a layer, a model or an optimizer, and a line can only call operators. Compare it with "
            "its torch port by opdiff.check_model, or check the operators that it calls by opdiff.record"
        )
    return f"{api[:80]} is not an operator; a line can only call operators"
