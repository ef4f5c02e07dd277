"""Sort the differing elements of one result into groups, and give each its cause and the side that is right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opdiff.comparison.measure import pick
from opdiff.dtypes import Array
from opdiff.judge import causes, conventions, truth
from opdiff.judge import interventions as do
from opdiff.judge.causes.kinks import is_pole
from opdiff.judge.causes.nonfinite import by_limit
from opdiff.judge.findings import SIDES, Cause, Difference, Right, who_is_right
from opdiff.judge.observations import Observations
from opdiff.judge.pair import ResultPair
from opdiff.judge.thresholds import ACCURATE, MARGIN, MOST, NUDGE, VANISHES
from opdiff.text.phrases import say


@dataclass(frozen=True)
class Diagnosis:
    rows: Array
    cause: Cause
    right: Right = "undecided"
    evidence: tuple[str, ...] = ()
    known: truth.Truth | None = None
    follows: str | None = None


def diagnose(pair: ResultPair, faults: Array, forward: list[Difference]) -> list[Diagnosis]:
    """One for each cause. `forward` is what a gradient may merely inherit."""
    found: dict[Cause, Diagnosis] = {}
    for rows in filter(np.any, _groups(pair, faults)):
        new = _by_convention(pair, _diagnose(Observations(pair, rows, forward)))
        found[new.cause] = _joined(found[new.cause], new) if new.cause in found else new
    return list(found.values())


def last_bits(pair: ResultPair, rows: Array) -> Iterator[Diagnosis]:
    """Elements that fail a fixed standard by rounding, or by the sign of a zero."""
    if (rounding := rows & (pair.gap > 0)).any():
        text = "These elements fail the requested tolerance, but differ by rounding only."
        yield Diagnosis(rounding, "rounding", "both", (say(text),))
    if (zeros := rows & ~rounding).any():
        text = "These elements differ only in the sign of a zero, which a later division would show."
        found = by_limit(Observations(pair, zeros, []), text, "both" if pair.key.is_gradient else None)
        yield Diagnosis(zeros, "signed-zero", found.right or "undecided", (found.evidence, *found.remarks))


def _groups(pair: ResultPair, faults: Array) -> Iterator[Array]:
    """Group the elements: by the replacement of NaN or inf that cures them, then by finiteness and float64."""
    for intervention in (do.replace_nan, do.replace_inf):
        cured = faults & pair.cured(pair.values, pair.both(intervention))
        yield cured
        faults = faults & ~cured
    for rows in (faults & np.isinf(pair.gap), faults & np.isfinite(pair.gap)):
        only_narrow = rows & pair.agree_in_float64
        if only_narrow.sum() <= MOST * rows.sum():  # beside any fault, rounding lifts a few over the limit
            only_narrow &= pair.excess(pair.values) >= ACCURATE
        yield from (only_narrow, rows & ~only_narrow)


def _joined(first: Diagnosis, second: Diagnosis) -> Diagnosis:
    larger = max(first, second, key=lambda x: (x.right in (*SIDES, "neither"), x.rows.sum()))
    rights = {first.right, second.right} - {"both", "undecided"}
    follows = first.follows if first.follows == second.follows else None
    right: Right = "neither" if len(rights) > 1 else larger.right
    return replace(larger, rows=first.rows | second.rows, right=right, follows=follows)


def _diagnose(seen: Observations) -> Diagnosis:
    pair, is_fed = seen.pair, _is_fed_by_forward(seen)
    if inherited := _inherited(seen, is_fed):
        return inherited
    found = _by_predicates(seen)
    origin = next((d for d in seen.forward if d.cause == found.cause), None)
    if origin is None:
        return found
    right = origin.right if found.right == "undecided" or origin.right == "both" else found.right
    # A backward that sums can lose digits of its own, in just the places where forward did.
    is_its_own = found.cause in ("precision-loss", "dtype-kernel") and pair.can_widen and pair.tolerance.mixes
    if is_fed and not is_its_own:
        return replace(found, follows=origin.where, right=right)
    # One constant may act in both passes.
    return replace(found, right=right) if found.cause == "hidden-constant" else found


def _inherited(seen: Observations, is_fed: bool) -> Diagnosis | None:
    """The outputs are different functions, and each gradient fits its own output. Only forward needs a fix."""
    if len({d.cause for d in seen.lasting}) != 1:
        return None
    consistent, origin = [seen.matches_own_forward(side) for side in (0, 1)], seen.lasting[0]
    if all(consistent):
        text = "The gradient of each side is the derivative of its own output."
    elif is_fed and False not in consistent and not seen.is_beyond_forward:
        text = "The gradient differs only through the elements of {where} that differ."
    else:
        return None
    evidence = say(text, where=origin.where)
    return Diagnosis(seen.mask, origin.cause, origin.right, (evidence,), follows=origin.where)


def _by_predicates(seen: Observations) -> Diagnosis:
    pair, supported = seen.pair, causes.supported(seen)
    cause: Cause
    cause, support = next(iter(supported.items())) if len(supported) == 1 else ("unexplained", None)
    if support and support.right:  # finite differences cost many runs, and would only illustrate it
        known = support.truth or truth.establish(pair, seen.mask, trusted=())
    else:
        known = seen.truth
    right = truth.weigh(pair, known, seen.before) if known else "undecided"
    if known and right in SIDES and (truth.errors(pair, known)[SIDES.index(right)] > 1 / VANISHES).all():
        right = truth.weigh(pair, known)  # to be right in float64 alone is not enough
    if support and support.right:  # true values that say otherwise are no truth about this cause
        known = known if support.right == right or support.truth else None
        right = support.right
    evidence = [support.evidence, *support.remarks] if support else [*_observed(seen, list(supported))]
    evidence += [_describe_substitute(seen)] if pair.trial.recorded else []
    evidence += [truth.quote(pair, known)] if known else []
    return Diagnosis(seen.mask, cause, right, tuple(evidence), known)


def _by_convention(pair: ResultPair, found: Diagnosis) -> Diagnosis:
    if not (documented := conventions.as_documented(pair, found.rows, found.cause)):
        return found
    good, text = documented
    if not all(good) and found.right == SIDES[good.index(False)]:
        return found  # it gives the true value, if not its convention
    evidence = found.evidence[: -1 if found.known else None]
    return replace(found, right=who_is_right(good), evidence=(*evidence, text), known=None)


def _is_fed_by_forward(seen: Observations) -> bool:
    """Whether a gradient agrees once nothing flows back from the outputs that differ."""
    pair, trial = seen.pair, seen.pair.trial
    masks = [(d.where, d.mask) for d in seen.forward if d.mask is not None and d.where in trial.upstream]
    if not masks:
        return False
    if trial.facts.elementwise and all(mask.shape == pair.shape for _, mask in masks):
        return seen.most(np.any([pick(mask, pair.at) for _, mask in masks], axis=0))
    upstream = dict(trial.upstream)
    for where, mask in masks:
        upstream[where] = np.where(mask, 0, upstream[where])
    a, b = (pair.rows_of(run) for run in trial.rerun(upstream=upstream, wide=seen.in_float64))
    return a is not None and b is not None and seen.most(pair.cured(seen.before, (a, b)))


def _observed(seen: Observations, rivals: list[Cause]) -> Iterator[str]:
    """What was observed, for a difference that has no cause or more than one."""
    pair = seen.pair
    if rivals:
        yield say("The evidence fits more than one cause: {causes}.", causes=", ".join(rivals))
    if why := _why_nothing_is_true(seen):
        yield pair.trial.say(why, seen.nondeterministic_side or 0)
        return
    if seen.float64_cures and pair.trial.recorded:
        yield say("Rounding does not explain an error of this size or pattern.")
    tried = {
        say("float64"): pair.wide if pair.can_widen else None,
        say("contiguous inputs"): seen.after(do.make_contiguous),
        say("numbers in place of NaN"): seen.after(do.replace_nan),
        say("numbers in place of inf"): seen.after(do.replace_inf),
        say("slightly changed inputs"): seen.after(do.nudge, max(NUDGE, MARGIN * pair.tolerance.eps), 0),
        say("moderate magnitudes"): seen.after(do.moderate, "both"),
        say("other inputs"): seen.after(do.redraw),
    }
    for change, values in tried.items():
        if values:
            text = "With {change}, the difference at {element} goes from {before} to {after} times the rounding tolerance."
            before, after = (f"{pair.excess(x)[seen.worst_row]:.2g}" for x in (pair.values, values))
            yield say(text, change=change, element=pair.element(seen.worst_row), before=before, after=after)
    if pair.wide is None:
        text = "One side has no float64 kernel for this call, so a rounding error cannot be told from a wrong formula."
        yield say(text)


def _why_nothing_is_true(seen: Observations) -> str | None:
    if seen.nondeterministic_side is not None:
        return "{side} gives different values on each run with the same inputs. They are random, or are read from outside its tensors."
    if is_pole(seen):
        return "Very close to these inputs the sides agree, but the gradient grows without limit, so it has no true value at this point."
    if seen.is_singular:
        return "The call is singular at these inputs: the smallest change of the inputs changes both results completely, and a little further away the sides agree."
    return None


def _describe_substitute(seen: Observations) -> str:
    if seen.in_float64:
        text = "{side} was recorded, so the experiments ran on a substitute that gives the same values in float64."
    else:
        text = "{side} was recorded, so a substitute made its float64 runs. It could not be run again with other memory, layouts, input values or scalars."
    return say(text, side=" / ".join(seen.pair.trial.names[side] for side in seen.pair.trial.recorded))
