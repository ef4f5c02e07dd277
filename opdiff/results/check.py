"""Check one call."""

import os
from dataclasses import replace
from typing import Any

from opdiff.cases.arguments import strides_of
from opdiff.cases.case import Case
from opdiff.cases.logs import FAILED_ON_GPU, gpu_warning, needs_gpu_warning, only_call, with_comment
from opdiff.checks.examine import examine, explained
from opdiff.checks.fitting import require_shape, with_inputs, with_upstream
from opdiff.checks.plan import with_parameters
from opdiff.checks.settings import TIMEOUT, Settings, home
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Note
from opdiff.results.result import Result
from opdiff.shrink.scale import examine_scaled
from opdiff.sides.files import Source, is_array_file, present_arrays
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import Side
from opdiff.text.progress import without_traceback


@without_traceback()
def check(
    line_or_case: str | Case | Recorded,
    subject: str | Side = "paddle",
    reference: str | Side = "torch",
    seed: int = 0,
    audit: bool = False,
    *,
    order: int = 1,
    inputs: Source = None,
    upstream: Source = None,
    rtol: float | None = None,
    atol: float | None = None,
    bitwise: bool = False,
    timeout: float = TIMEOUT,
    scale_down: bool = False,
) -> Result:
    """Run a call forward and backward on two sides, and say whether they differ, why, and who is right.

    The judge tells rounding from faults, unless `rtol`, `atol` or `bitwise` sets the standard.
    With `audit`, errors that both sides share become notes. `timeout` is seconds for each run.
    With `scale_down`, a large call is tried at about a million elements. `order=2` adds second derivatives.
    `inputs` and `upstream` are arrays or files. A side can be a `Recorded`, or its file; one that `opdiff dump`
    made can stand for the line too. `reference="truth"` judges the subject against the true values, as is
    the default for torch's calls. `"numpy"` or `"forward"` checks gradients by finite differences.
    """
    if reference == line_or_case and isinstance(_loaded(reference), Recorded):  # a dump that has both sides
        reference = Recorded.load(str(reference), framework="torch")
    subject, reference = _loaded(subject), _loaded(reference)
    if isinstance(dump := _loaded(line_or_case), Recorded):
        if dump.line is None or subject != "paddle":
            raise OpdiffError(f"give the call, and {dump.name} as its subject or its reference")
        line_or_case, subject = dump.line, dump
    if not isinstance(line_or_case, str | Case):
        raise OpdiffError(f"check takes a line or a Case, not a {type(line_or_case).__name__}")
    if type(line_or_case) is str:  # a log's call has been picked out already
        line_or_case = only_call(line_or_case)
    case, fed = with_comment(line_or_case), present_arrays(upstream, "out")
    if isinstance(subject, Recorded):
        subject, fed = subject.given(fed), {}
    elif isinstance(reference, Recorded):
        reference, fed = reference.given(fed), {}
    if inputs is not None or fed:
        case = Case.parse(case) if isinstance(case, str) else case
        if home(case) == "torch":
            case = with_parameters(case, resolve("torch" if subject == "paddle" else subject))
        case = with_upstream(with_inputs(case, present_arrays(inputs, ""), "`inputs`"), fed)
        if fed and (strides := strides_of(upstream)):
            case = replace(case, upstream_strides=strides)
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise}
    settings = Settings.of(subject, reference, seed, timeout=timeout, order=order, **standard)
    record = (examine_scaled if scale_down else examine)(case, settings)
    for where in fed.keys() & record.upstream.keys() if fed else ():
        require_shape(fed[where], record.upstream[where].shape, f"upstream:{where}")
    if (warning := gpu_warning(line_or_case)) and needs_gpu_warning(record.subject.device, record.verdict):
        record.notes.insert(0, Note("out", FAILED_ON_GPU, warning))
    return Result._of(explained(record))


def _loaded(value: Any) -> Any:
    """A path stands for the results in it."""
    is_folder = isinstance(value, str) and os.path.isdir(value if os.sep in value else f"{value}/tensors")
    is_path = is_folder or (isinstance(value, str) and is_array_file(value))
    return Recorded.load(value) if is_path or isinstance(value, os.PathLike) else value
