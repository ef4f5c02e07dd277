"""What is said about a record: verdict, extent, evidence, and the inputs beside the outputs."""

import re
from collections.abc import Iterator, Sequence

from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.checks.view import places, shown_names, view
from opdiff.comparison import tables
from opdiff.comparison.compare import class_table, measurements
from opdiff.judge.findings import Difference
from opdiff.sides.calls import Build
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
    blocks = [Code(line(record.case)), sides]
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
