"""The definitions in a C++ file. Paddle formats its code, so each one starts and ends in the first column."""

import re

from opdiff.fix.source.kernels import Quote, Role, line_of, shortened

_DEFINITION = re.compile(
    r"^(?:template ?<[^{;]*?>\n)?"
    r"(?:(?:struct|class) (?P<struct>\w+)(?P<special><[^{;]*?>)?(?:\s+:[^{;]*)? \{\n"
    r"|(?:typename std::enable_if<(?P<only>.*)>::type\n"
    r"|(?!namespace|struct|class|template|using|typedef|enum)\w[\w:<>&*, ]*[ *&])"
    r"(?P<function>\w+)\((?:[^{;\\]*?(?P<declared>;$)|[^{;\\]*\{\n))"
    r"(?(declared)|(?:[^}\n].*\n|\n)*\};?)",
    re.MULTILINE,
)
_DIRECTIVE = re.compile(r"^#(if|else|elif|endif)(.*)", re.MULTILINE)
_FOR_CUDA = re.compile(r"(?:def | defined\()(?:__NVCC__|__CUDACC__|__HIPCC__|PADDLE_WITH_CUDA)")
_CPP_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "int64_t"}


class Definition:
    def __init__(self, found: re.Match[str], file: str, is_cuda: bool) -> None:
        """`is_cuda` is whether only a GPU's compiler sees it."""
        self.name, self.text = found["struct"] or found["function"], found[0]
        self.file, self.line, self.is_cuda = file, line_of(found), is_cuda
        self.is_struct, self.has_body = bool(found["struct"]), not found["declared"]
        self.specialised_for = found["special"] or found["only"] or ""
        """The template arguments of a specialisation, such as `<ComplexType<T>>`."""

    def quote(self, role: Role, device: str | None, caveat: str | None = None) -> Quote:
        return Quote(self.name, self.file, self.line, shortened(self.text), role, device, caveat=caveat)


def definitions(text: str, file: str) -> list[Definition]:
    cuda, opened = [], list[int | None]()
    for directive in _DIRECTIVE.finditer(text):
        if directive[1] != "if" and opened and (start := opened.pop()) is not None:
            cuda.append(range(start, directive.start()))
        if directive[1] != "endif":
            opened.append(directive.end() if _FOR_CUDA.match(directive[2]) else None)
    return [Definition(x, file, any(x.start() in span for span in cuda)) for x in _DEFINITION.finditer(text)]


def for_dtype(variants: list[Definition], dtype: str) -> Definition | None:
    """The specialisation that the compiler picks, or else the template itself. None if that is unclear."""
    if any("Context" in x.specialised_for and "Complex" not in x.specialised_for for x in variants):
        return None
    fitting = [x for x in variants if x.specialised_for and _matches(x.specialised_for, dtype)]
    chosen = fitting or [x for x in variants if not x.specialised_for]
    return chosen[0] if len(chosen) == 1 else None


def _matches(arguments: str, dtype: str) -> bool:
    is_complex, words = dtype.startswith("complex"), set(re.findall(r"\w+", arguments))
    if words & {"NoComplex", "DisableComplex"}:
        return not is_complex
    if words & {"Complex", "ComplexType", "EnableComplex", "complex"}:
        return is_complex and "std::complex" not in arguments
    if words & {"is_integral", "is_integral_v"}:
        return ("int" in dtype or dtype == "bool") != arguments.startswith("!")
    if words & {"is_floating_point", "is_floating_point_v"}:
        return dtype in ("float32", "float64")
    return _CPP_TYPES.get(dtype, dtype) in words
