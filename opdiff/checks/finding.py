"""What is shown of a record: verdict, extent, evidence, and the inputs beside the outputs."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.comparison import tables
from opdiff.comparison.compare import class_table, measurements
from opdiff.comparison.measure import pick
from opdiff.comparison.tables import View
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Difference
from opdiff.keys import Key
from opdiff.ops.composition import is_about_twin
from opdiff.ops.table import find
from opdiff.sides.calls import Build, Run
from opdiff.text.blocks import Block, Bullets, Code, Fold, Headline, Table, Text, clipped
from opdiff.text.phrases import say

_MOST = 12  # differences, notes, results or inputs: a call can have a list of thousands of tensors
_LONGEST_LINE = 4_000
_AGREEMENTS = {
    "bit-identical": say("bit-identical"),
    "signed-zero": say("equal except for the sign of zero"),
    "converted": say("equal after a conversion"),
    "rounding": say("rounding error only"),
    "equivalent": say("equivalent"),
    "tolerance": say("within the tolerance"),
}


def finding(record: Record, *, detailed: bool = True) -> list[Block]:
    """Everything. The details take another pass over the arrays, and a terminal can't fold them."""
    return [*statement(record), *footer(record), *(details(record) if detailed else [])]


def statement(record: Record) -> list[Block]:
    """Each difference with its evidence, and the notes."""
    blocks: list[Block] = []
    for difference in or_whole(record.differences[:_MOST]):
        blocks += [headline(record, difference), *_explanation(record, difference)]
    blocks += getattr(record, "_last_bits", [])  # a Result works it out when it is first shown
    if rest := record.differences[_MOST:]:
        blocks.append(Text(say("More differences: {places}.", places=_listed([d.where for d in rest]))))
    told = {difference.summary for difference in record.differences}
    for note in [note for note in record.notes if note.summary not in told][:_MOST]:
        blocks.append(Text(say("Note on {where}: {text}", where=note.where, text=note.summary)))
    return blocks


def or_whole(differences: Sequence[Difference]) -> Sequence[Difference | None]:
    """What gets a headline: each difference; or without any, None for the record as a whole."""
    return differences or [None]


def headline(record: Record, difference: Difference | None = None) -> Headline:
    if difference is None:
        return Headline(say(record.verdict), [_AGREEMENTS[record.agreement]] if record.agreement else [])
    return Headline(say(record.verdict), [difference.where, difference.cause, _who(record, difference)])


def _who(record: Record, difference: Difference) -> str:
    if difference.right == "reference" and record.reference.name in ("truth", "forward"):
        return say("{side} is wrong", side=shown_names(record)[0])
    return {
        "subject": say("{side} is right", side=shown_names(record)[0]),
        "reference": say("{side} is right", side=shown_names(record)[1]),
        "both": say("both are right"),
        "neither": say("neither is right"),
        "undecided": say("undecided who is right"),
    }[difference.right]


def _explanation(record: Record, difference: Difference | None) -> Iterator[Block]:
    if difference is None:
        if record.unreadable:
            reason, _, excerpt = record.summary.partition("\n")
            yield from (Text(say("The line can't be read: {reason}", reason=reason)), Code(excerpt))
        elif record.summary:
            yield Text(record.summary)
        return
    if difference.mechanism:
        yield Text(difference.mechanism)
    yield Text(difference.summary)
    if difference.evidence:
        yield Bullets(difference.evidence)
    if difference.where in places(record):
        seen = view(record, difference.where, difference)
        lines_up = seen.mask is not None or difference.cause == "missing-gradient"
        yield from tables.elements(seen) if lines_up else [tables.forms(seen)]


def footer(record: Record) -> list[Block]:
    """What was run, on what, and what was compared."""
    if record.case is None:
        return []
    facts = {"subject": describe(record.subject), "reference": describe(record.reference)}
    sides = Text(say("{subject} against {reference}, seed {seed}.", **facts, seed=record.seed), quiet=True)
    blocks: list[Block] = [Code(line(record.case)), sides]
    for build in (build for build in (record.subject, record.reference) if build.patch):
        facts = {"side": build.name, "apis": ", ".join(build.patch["apis"])}
        blocks.append(Text(say("On {side}, {apis} is a patch in Python, and not a built kernel.", **facts)))
    if record.is_random:
        blocks.append(Text(say("Checked: {places}.", places=_listed(record.checked)), quiet=True))
    elif record.checked:
        checked = _listed([_with_share(record, x) for x in record.checked[:_MOST]], len(record.checked))
        text = say("Checked, with the bit-identical share: {places}.", places=checked)
        blocks.append(Text(text, quiet=True))
    return blocks


def line(case: Case) -> str:
    """As it was typed, unless its values make it too long to read."""
    small = sum(x.values.size for x in case.tensors if x.values is not None) + len(case.upstream or ()) < 500
    return clipped(text if small and len(text := str(case)) < _LONGEST_LINE else case.brief(), _LONGEST_LINE)


def describe(build: Build) -> str:
    """`paddle 3.0.0 (cpu)`, and the side's own name if that says more."""
    if build.recorded and not build.version:
        return f"{build.name} (recorded)"
    text = f"{build.framework} {build.version}".rstrip()
    details = [build.device, build.mode != "eager" and build.mode, build.tf32 and "TF32 on"]
    text += f" ({', '.join(x for x in details if x)})"
    is_plain = re.fullmatch(rf"{re.escape(build.framework)}(@[\d.]+)?(:.*)?", build.name)
    return text if is_plain else f"{build.name}: {text}"


def _with_share(record: Record, where: str) -> str:
    comparison = record.compare(where)
    return f"{where} ({tables.share(comparison.identical, comparison.size)})" if comparison else where


def _listed(items: list[str], count: int = 0) -> str:
    return ", ".join(items[:_MOST]) + (", …" if max(count, len(items)) > _MOST else "")


def details(record: Record) -> list[Block]:
    sources = dict.fromkeys(pair.sources if (pair := record.case and record.case.callables) else ())
    folds = [
        Fold(say("Measurements"), _measurements(record)),
        Fold(say("Inputs"), _inputs(record)),
        Fold(say("The twin: this call in torch"), [Code(record.twin, "python")] if record.twin else []),
        Fold(say("The two functions"), [Code(source, "python") for source in sources]),
    ]
    return [fold for fold in folds if fold.blocks]


def _measurements(record: Record) -> list[Block]:
    differing = dict.fromkeys(difference.where for difference in record.differences)
    shown = [*differing, *(where for where in record.checked if where not in differing)][:_MOST]
    comparisons = {where: comparison for where in shown if (comparison := record.compare(where))}
    if not comparisons or record.is_random:
        return []
    remark = say("The errors are over the elements at which both sides are finite.")
    blocks: list[Block] = [measurements(comparisons), Text(remark, quiet=True)]
    for where, comparison in comparisons.items():
        if comparison.identical < comparison.size and list(comparison.classes) != [("finite", "finite")]:
            blocks += [Text(say("The elements of {where}, by class:", where=where))]
            blocks += [class_table(comparison.classes, shown_names(record))]
    return blocks


def _inputs(record: Record) -> list[Block]:
    if record.case is None or not record.inputs:
        return []
    specs = zip(record.inputs.items(), record.case.tensors[:_MOST], strict=False)
    arrays = [(name, x, spec.values is not None) for (name, x), spec in specs]
    if any(where.is_gradient for run in record.runs for where in run.values):
        is_given = record.case.upstream is not None
        arrays += [(f"upstream:{where}", g, is_given) for where, g in record.upstream.items()][:_MOST]
        arrays += [(f"v:{name}", v, False) for name, v in record.directions.items()][:_MOST]
    sources = {True: say("given"), False: say("drawn")}
    rows = [(name, tables.kind_of(x), sources[is_given], tables.preview(x)) for name, x, is_given in arrays]
    return [Table((say("input"), say("type"), say("source"), say("values")), rows, words=range(4))]


def shown_names(record: Record) -> tuple[str, str]:
    """What a finding calls the sides."""
    is_torch = [build.framework == "torch" for build in (record.subject, record.reference)]
    if all(is_torch) or not is_about_twin(map(vars, record.notes), map(vars, record.differences)):
        return record.names
    return (say("the twin"), record.names[1]) if is_torch[0] else (record.names[0], say("the twin"))


def places(record: Record) -> list[Key]:
    """Every result that either side has an array for."""
    everything = dict.fromkeys(where for run in record.runs for where in run.values)
    return [where for where in everything if any(run.array(where) is not None for run in record.runs)]


def choose(record: Record, where: str | None) -> Key:
    """The result that the user named; by default the first that differs, be it only in its last bits."""
    known = places(record)
    if not known:
        raise OpdiffError(f"there are no values, because the verdict is {record.verdict}: {record.summary}")
    if where is None:
        differing = (difference.where for difference in record.differences if difference.where in known)
        inexact = (place for place in known if view(record, place).suspects.size)
        return next(differing, None) or next(inexact, known[0])
    if where not in known:
        close = difflib.get_close_matches(str(where), known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise OpdiffError(f"neither side has a value for {where!r}; there are {', '.join(known)}.{hint}")
    return Key(where)


def view(record: Record, where: str, only: Difference | None = None) -> View:
    """The mask covers all differences in this result, or `only` that one."""
    where = Key(where)
    differences = [only] if only else [d for d in record.differences if d.where == where]
    bare = View(where, shown_names(record), (record.runs[0].array(where), record.runs[1].array(where)))
    if not bare.lines_up:
        return bare
    masks = [np.asarray(d.mask) for d in differences if d.mask is not None and d.mask.shape == bare.shape]
    truths = [
        np.ma.asarray(d.truth) for d in differences if d.truth is not None and d.truth.shape == bare.shape
    ]
    return replace(
        bare,
        mask=np.asarray(reduce(np.logical_or, masks)) if masks else None,
        truth=reduce(lambda a, b: np.ma.where(np.ma.getmaskarray(a), b, a), truths) if truths else None,
        beside=_beside(record, where, bare.shape, any(d.cause == "masked-output" for d in differences)),
    )


def is_elementwise(record: Record) -> bool:
    op = find(record.case.api) if record.case and not record.case.callables else None
    return bool(op and op.facts.elementwise)


def _beside(record: Record, where: Key, shape: tuple[int, ...], by_row: bool) -> dict[str, Array]:
    elementwise, own = is_elementwise(record), where.input
    columns = {}
    for name in sorted(record.inputs, key=lambda name: name != own):
        x = record.inputs[name]
        if by_row and not dtypes.is_inexact(x.dtype) and x.shape == shape[: x.ndim]:  # ids that select rows
            x = np.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape)
        if x.shape == shape or (elementwise and _broadcasts(x.shape, shape)):
            columns[name] = np.broadcast_to(x, shape)
    if where.is_gradient:
        out, upstream = record.runs[1].array("out"), record.upstream.get("out")
        out_agrees = all(difference.where != "out" for difference in record.differences)
        if out is not None and out.shape == shape and out_agrees and "out" not in columns:
            columns["out"] = out
        if upstream is not None and (upstream.shape == shape or upstream.size == 1):
            columns["upstream"] = np.broadcast_to(
                upstream.reshape(shape if upstream.size != 1 else ()), shape
            )
    if where.kind == "grad2":
        fed = {name: v for name, v in record.directions.items() if v.shape == shape and elementwise}
        columns |= {"v" if len(record.directions) == 1 else f"v:{name}": v for name, v in fed.items()}
    return columns


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def outcome(run: Run, where: str) -> str:
    """A result's type and first values, or why there is none."""
    if (array := run.array(where)) is not None:
        return f"{tables.kind_of(array)}: {tables.preview(array, 4)}"
    kind = getattr(run.failure or run.get(where), "kind", "none")
    words = {"none": "None", "crash": say("crashes"), "timeout": say("hangs")}
    return words.get(kind) or say("raises an error")


def cells(run: Run, shown: View, at: Array) -> list[str]:
    """A run's column in a table of the elements at these flat positions."""
    if (array := run.array(shown.where)) is None or array.shape != shown.shape:
        return [outcome(run, shown.where)] * at.size
    return [dtypes.number_text(value) for value in pick(array, at)]
