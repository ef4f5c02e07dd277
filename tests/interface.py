"""Use every public name with all its arguments, and describe what comes back.

To pin a release, run this file on it: `python tests/interface.py > tests/released/COMMIT/interface.jsonl`.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import tempfile
from pathlib import Path

import numpy as np

import opdiff
from opdiff.cli import COMMANDS

LINE = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
SIDES = {"subject": "paddle", "reference": "torch"}
STANDARD = {"seed": 1, "audit": False, "rtol": None, "atol": None, "bitwise": False, "timeout": 30}
WHERE = {"workers": 0, "gpus": None, "scheduler": None, "progress": False}


def objects(folder):
    """One of each kind that users get hold of."""
    (listed := folder / "calls.txt").write_text(f'{LINE}\npaddle.abs(Tensor([2],"float16"))\n')
    result = opdiff.check(LINE, **SIDES, **STANDARD, scale_down=False)
    comparison = opdiff.compare(a=np.ones(2), b=np.zeros(2), rtol=0.1, atol=0.1, worst=1)
    choices = {"api": "*", "dtype": (), "diagnose": True, "scale_down": False, "memory": 1, "report": False}
    sweep = opdiff.sweep(paths=listed, out=folder / "out", **SIDES, **STANDARD, **WHERE, **choices)
    opdiff.twin("paddle.neg", example='Tensor([2],"float32")', sparse=None, x=opdiff.Between(low=0, high=1),
        elementwise=True, exact=lambda x: -x, definition=None, drops_nan=False, conventions=(), equivalence=None, random=False,
    )(lambda x: -x)  # fmt: skip
    with contextlib.redirect_stdout(io.StringIO()):
        opdiff.claim(holds=True, text="It holds.", otherwise="It doesn't.")
        opdiff.publish(results=result, text="Text")
    opdiff.curves(title="Title", columns={"n": [1, 2], "paddle": [3, 4]}, y="y", sides=result.names)
    return {
        "Case": opdiff.Case.parse(line=LINE).with_upstream(values=[1]),
        "TensorSpec": opdiff.Case.of("paddle.abs", np.ones(2)).tensors[0],
        "Result": result,
        "loaded Result": opdiff.load(path=result.save(path=folder / "a.opdiff")),
        "Difference": result.differences[0],
        "Build": result.subject,
        "Comparison": comparison,
        "Element": comparison.worst[0],
        "Between": opdiff.Between(0, 1),
        "Within": opdiff.Within(low=0, high=1),
        "Index": opdiff.Index(bound=3, including=1, distinct=True),
        "Overview": opdiff.overview(results={"a": result}, heading="label"),
        "Probe": opdiff.probe(
            api_or_line="paddle.neg", **SIDES, seed=1, budget=0.3, timeout=30, progress=False
        ),
        "History": opdiff.history(line_or_case=LINE, sides=["paddle"], reference="torch", **STANDARD),
        "AccuracyMap": opdiff.accuracy_map(
            api_or_line="paddle.tanh", dtype="float32", **SIDES, vary="x", samples=100, progress=False
        ),
        "Catalogue": opdiff.catalogue(
            paths=listed, sides=["paddle"], reference="torch", seed=1, timeout=30, progress=False
        ),
        "Sweep": sweep,
        "a sweep's finding": sweep.findings[0],
        "Gap": sweep.not_compared[0],
        "Agreement": sweep.agreement[0],
        "Changes": sweep.since(baseline=sweep),
        "Retest": sweep.retest(seeds=1, **SIDES, **WHERE),
    }


def members(thing):
    """The parameters of each callable, and None for the other attributes."""
    names = (
        thing.__all__
        if thing is opdiff
        else [name for name in dir(thing) if name[0] != "_" and name != "add"]
    )  # `add` is how a sweep counts
    return {name: parameters(getattr(thing, name)) for name in names}


def parameters(function):
    try:
        return [
            ("keyword " if p.kind == p.KEYWORD_ONLY else "") + str(p.replace(annotation=p.empty))
            for p in inspect.signature(function).parameters.values()
        ]
    except (TypeError, ValueError):
        return None


def flags():
    """For each command, its flags and positional arguments, with their defaults and choices."""
    found = {}

    def visit(command, parser):
        found[command] = {}
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for name, inner in action.choices.items():
                    visit(f"{command} {name}", inner)
            else:
                for flag in action.option_strings or [action.dest]:
                    found[command][flag] = [str(action.default), action.nargs == 0, *(action.choices or ())]

    for name in COMMANDS:
        importlib.import_module(f"opdiff.cli.{name}").configure(parser := argparse.ArgumentParser())
        visit(f"opdiff {name}", parser)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {"opdiff": opdiff} | objects(Path(scratch))
        parts = {kind: members(thing) for kind, thing in kinds.items()} | flags()
        rows = (json.dumps([part, name, value]) for part in parts for name, value in parts[part].items())
        print(*rows, sep="\n")
