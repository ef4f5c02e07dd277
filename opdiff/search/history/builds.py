"""One call on several builds: where did its behaviour change?"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.shrink.symptom import symptoms
from opdiff.sides import pool
from opdiff.text.phrases import say

_AT_ONCE = 4  # sides that are started side by side


def across(case: Case | str, builds: Sequence[Settings]) -> list[Record]:
    """A record for each build. The inputs are the same, since they depend only on the seed and the call."""
    pool.builds(builds[0].reference, *(settings.subject for settings in builds[:_AT_ONCE]))
    return [examine(case, settings) for settings in builds]


def labels(records: Sequence[Record]) -> list[str]:
    """The versions, if they tell the builds apart; or else the names of the sides."""
    builds = [record.subject for record in records]
    versions = [build.version for build in builds]
    are_releases = len({(build.framework, build.device, build.mode) for build in builds}) == 1
    is_clear = are_releases and len(set(versions)) == len(builds) and not {"", "0.0.0"} & set(versions)
    is_clear &= not any(build.patch for build in builds)
    return versions if is_clear else [build.name for build in builds]


def causes(record: Record) -> list[str]:
    """`grad:x nan-fill`, for each difference that isn't merely inherited."""
    return list(dict.fromkeys(f"{f.where} {f.kind}" for f in symptoms(record) if f.difference))


def spans(records: Sequence[Record]) -> list[list[int]]:
    """The positions of the builds, in runs that behave alike: the same verdict, for the same causes."""
    runs = groupby(range(len(records)), lambda i: (records[i].verdict, sorted(causes(records[i]))))
    return [list(run) for _, run in runs]


def story(records: Sequence[Record]) -> str:
    """`differs on 3.0.0, matches from 3.1.0`. Causes are named where only they changed."""
    names, runs = labels(records), spans(records)
    needs_causes = sum(records[run[0]].verdict == "differs" for run in runs) > 1
    text = ""
    for run in runs:
        record, first, last = records[run[0]], names[run[0]], names[run[-1]]
        if len(runs) > 1 and run is runs[-1]:
            extent = say("from {first}", first=first)
        elif len(run) > 1:
            extent = say("on {first} to {last}", first=first, last=last)
        else:
            extent = say("on {first}", first=first)
        part = say("{behaviour} {extent}", behaviour=_behaviour(record, needs_causes), extent=extent)
        text = say("{earlier}, {later}", earlier=text, later=part) if text else part
    return text


def _behaviour(record: Record, with_causes: bool) -> str:
    if record.verdict == "differs" and with_causes:
        return say(
            "differs ({causes})", causes=", ".join(dict.fromkeys(c.split()[-1] for c in causes(record)))
        )
    verbs = {
        "match": say("matches"),
        "differs": say("differs"),
        "crash": say("crashes"),
        "timeout": say("hangs"),
    }
    return verbs.get(record.verdict) or say("ends as {verdict}", verdict=record.verdict)
