"""Switch off each rule of the judge, move each threshold, and find an answer that changes: `python benchmarks/ablation.py`.

The cases are the known answers and the judge's tests. A rule or a threshold that changes no answer needs a case, or should go.
Workers run each experiment once, and a case is judged again only if the rule had an effect in it.
"""

from __future__ import annotations

import argparse
import hashlib
import inspect
import json
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_type_hints
from unittest.mock import patch

import numpy as np
import pytest

from opdiff.checks import examine
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.judge import thresholds
from opdiff.judge.diagnosis import Diagnosis
from opdiff.judge.observations import Evidence
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.judge.truth import Truth
from opdiff.judge.verdict import judge
from opdiff.sides import pool
from opdiff.sides.calls import Run

ROOT = Path(__file__).parents[1]
MOST_ELEMENTS = 70_000
FACTORS = (2.0**4, 2.0**24, 2.0**-24)
"""How far a threshold is moved, until an answer changes. Of a step, only the order of magnitude matters."""
COSTS = ("SAMPLE", "LARGE_TENSOR", "POPULATION")
"""These thresholds limit the work on large tensors, which are not among the cases."""
RULE_TYPES = (bool, Array, Evidence, Truth | None, Diagnosis | None)
"""A function that returns one of these is a rule. Of the arrays, only the masks count."""


@dataclass
class Sample:
    name: str
    trial: Trial
    standard: Standard

    def answer(self) -> Any:
        found = judge(replace(self.trial), self.standard)
        differences = [(d.where, d.cause, d.right, d.follows, d.count, d.rule) for d in found.differences]
        return found.verdict, differences, [note.kind for note in found.notes]


def remembering(run: Callable[..., list[Run]]) -> Callable[..., list[Run]]:
    """`pool.run`, with each small experiment made only once."""
    known: dict[bytes, list[Run]] = {}

    def remembered(calls: Any, timeout: float) -> list[Run]:
        key = hashlib.sha1(pickle.dumps(calls, 5)).digest()
        if key not in known:
            known[key] = run(calls, 60)
        return [replace(found, values=dict(found.values)) for found in known[key]]

    return remembered


def collect(*sources: Callable[[], object]) -> list[Sample]:
    """The small trials that these functions put before the judge, and that it needs an experiment for."""
    samples: list[Sample] = []
    run = remembering(pool.run)

    def recording(trial: Trial, standard: Standard) -> Any:
        def execute(rerun: Any) -> list[Run]:
            if not samples or samples[-1] is not sample:
                samples.extend([sample] if is_recording else [])
            with patch.object(pool, "run", run):
                return trial.execute(rerun)

        if any(x.size > MOST_ELEMENTS for x in (*trial.inputs.values(), *trial.runs[1].outputs.values())):
            return judge(trial, standard)
        case = getattr(getattr(trial.execute, "__self__", None), "case", "")
        sample, is_recording = Sample(str(case)[:200], replace(trial, execute=execute), standard), True
        found = judge(sample.trial, standard)
        is_recording = False
        return found

    with patch.object(examine, "judge", recording), patch("opdiff.judge.verdict.judge", recording):
        for source in sources:
            source()
    return samples


def check_lines(path: Path, side: str = "paddle", audit: bool = True) -> None:
    settings = replace(Settings.of(side, audit=audit), confirm=False)
    for text in path.read_text().splitlines():
        examine.examine(json.loads(text)["line"] if path.suffix == ".jsonl" else text, settings)


def rules() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name, module in sorted(sys.modules.items()):
        for key, x in vars(module).items() if name.startswith("opdiff.judge.") else ():
            if getattr(x, "__module__", None) != name:
                continue
            members = {f"{key}.{k}": v for k, v in vars(x).items()} if inspect.isclass(x) else {key: x}
            for path, member in members.items():
                function = member.func if isinstance(member, cached_property) else member
                if inspect.isfunction(function) and get_type_hints(function).get("return") in RULE_TYPES:
                    yield f"{name.removeprefix('opdiff.judge.')}.{path}", function


def holds(result: Any) -> bool:
    return bool(result.dtype == bool and result.any() if isinstance(result, np.ndarray) else result)


def _forwarding(*args: Any, _hook: Any, **kwargs: Any) -> Any:
    return _hook(*args, **kwargs)


@contextmanager
def filtered(function: Any, change: Callable[[Any], Any]) -> Iterator[None]:
    """Pass the function's results through `change`. Its code is swapped, since others have imported it by name."""
    original = type(function)(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__code__ = _forwarding.__code__
    function.__kwdefaults__ = {"_hook": lambda *args, **kwargs: change(original(*args, **kwargs))}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__


def switched_off(result: Any) -> Any:
    if not holds(result):
        return result
    return np.zeros_like(result) if isinstance(result, np.ndarray) else False if result is True else None


def ablate(samples: list[Sample], most: int) -> list[Any]:
    """Prints for each rule how many cases it holds in, and the first whose answer needs it. Returns the answers."""
    reached: dict[str, list[int]] = {name: [] for name, _ in rules()}
    not_masks = set()
    answers: list[Any] = []

    def note(name: str, result: Any) -> Any:
        if isinstance(result, np.ndarray) and result.dtype != bool:
            not_masks.add(name)
        elif holds(result) and len(answers) not in reached[name][-1:]:
            reached[name].append(len(answers))
        return result

    with ExitStack() as stack:
        for name, function in rules():
            stack.enter_context(filtered(function, partial(note, name)))
        answers.extend(sample.answer() for sample in samples)
    for name, function in rules():
        if name not in not_masks and len(reached[name]) <= most:
            with filtered(function, switched_off):
                needs = next((i for i in reached[name] if _changes(samples[i], answers[i])), None)
            outcome = "NO ANSWER CHANGES" if needs is None else f"needed by {samples[needs].name}"
            print(f"{name}: holds in {len(reached[name])}, {outcome}", flush=True)
    return answers


def move_thresholds(samples: list[Sample], answers: list[Any]) -> None:
    """Prints for each threshold the first case whose answer changes with it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("opdiff.judge.")]
    for name in (name for name in vars(thresholds) if name.isupper() and name not in COSTS):
        value = getattr(thresholds, name)
        for moved in (type(value)(value * factor) for factor in FACTORS):
            with ExitStack() as stack:
                for module in (module for module in modules if vars(module).get(name) is value):
                    stack.enter_context(patch.object(module, name, moved))
                needs = next(
                    (x for x, answer in zip(samples, answers, strict=True) if _changes(x, answer)), None
                )
            outcome = f"needed by {needs.name}" if needs else "NO ANSWER CHANGES"
            print(f"{name}: {moved:g} for {value:g}, {outcome}", flush=True)
            if needs:
                break


def _changes(sample: Sample, answer: Any) -> bool:
    try:
        return bool(sample.answer() != answer)
    except Exception:  # its callers count on it
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path, nargs="*", help="more files with a call on each line")
    parser.add_argument(
        "--most", type=int, default=100, help="skip a rule that holds in more cases than this"
    )
    options = parser.parse_args()
    samples = collect(
        partial(pytest.main, ["-q", str(ROOT / "tests/judge")]),
        partial(check_lines, ROOT / "benchmarks/more_answers.jsonl"),
        *(partial(check_lines, path, audit=False) for path in options.calls),
    )
    move_thresholds(samples, ablate(samples, options.most))


if __name__ == "__main__":
    main()
