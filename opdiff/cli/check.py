"""opdiff check LINE..."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from opdiff.cases import stored
from opdiff.cases.files import STDIN, calls_of
from opdiff.cases.logs import calls_in
from opdiff.checks.finding import finding
from opdiff.cli import common
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.results.check import check
from opdiff.results.result import Result
from opdiff.sides.files import is_array_file, named_arrays
from opdiff.sides.recorded import Recorded
from opdiff.sweeps.rows import FAILING
from opdiff.text.phrases import say
from opdiff.text.terminal import as_text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("lines", nargs="+", metavar="LINE", help="a call, a list, a log or a dump; - reads stdin")
    common.add_options(parser, "subject", *common.RUN, "patch", "twins", *common.STANDARD)
    files: dict[str, Any] = {"action": "append", "metavar": "[NAME=]FILE"}
    add("--recorded", **files, help="results to judge as the subject, such as grad:x=dx.npy")
    add("--inputs", **files, help="values for the line's tensors")
    add("--upstream", **files, help="the gradient that is passed to backward")
    add("--scale-down", action="store_true", help="try a large call at a million elements")
    add("--shrink", action="store_true", help="find the smallest case with the same finding")
    add("--budget", type=float, default=30.0, metavar="SECONDS", help="for shrinking each call")
    common.add_output_options(parser)
    add("--template", action="store_true", help="print Markdown in Paddle's PR template")
    add("--details", action="store_true", help="also print measurements, inputs and the twin")
    add("--source", action="store_true", help="also print the kernels that ran, and their source")
    add("--checkout", metavar="DIR", help="of Paddle, for the source that its wheel lacks")
    add("--pull-request", action="store_true", help="print the pull request for a fix")
    add("--after", metavar="SIDE", help="for --pull-request: a build with the fix; or use --patch")
    add("--op-test", action="store_true", help="add Paddle's OpTest form to --test")
    add("--script", type=Path, metavar="FILE", help="write a standalone reproducer")
    add("--test", type=Path, metavar="FILE", help="write a unittest for the wrong side")
    add("--save", type=Path, metavar="FILE", help="save the result, for opdiff.load")


def run(args: argparse.Namespace) -> int:
    lines = [call for line in args.lines for call in _calls(line)]
    _check_usage(args, lines)
    verdicts: list[str] = []
    for line in lines:
        with stored.looked_up_in(map(stored.folder_of, filter(os.path.isfile, args.lines))):
            result = _result(line, args)
        if verdicts and not args.json:
            print()
        print(_text(result, args), flush=True)
        verdicts.append(result.verdict)
    wrote_all = _write_files(result, args)
    return common.exit_status(verdicts) or (0 if wrote_all else 2)


def _calls(argument: str) -> list[str]:
    if is_array_file(argument) or os.path.isdir(argument):
        return [argument]
    if argument == STDIN or os.path.isfile(argument):
        return [call for _, call in calls_of(argument)]
    return list(calls_in(argument)) or [argument]


def _check_usage(args: argparse.Namespace, lines: list[str]) -> None:
    if not lines:
        raise OpdiffError("there is no call in the input")
    if args.recorded and args.subject != "paddle":
        raise OpdiffError("--recorded is the subject, so it doesn't go with --subject")
    if args.recorded and args.patch:
        raise OpdiffError("--recorded has already run, so it can't be patched")
    if args.pull_request and (args.json or len(lines) > 1):
        raise OpdiffError("--pull-request is Markdown for one call")
    if (args.after and not args.pull_request) or (args.op_test and not args.test):
        raise OpdiffError("--after goes with --pull-request, and --op-test with --test")
    if args.template and args.json:
        raise OpdiffError("--template is Markdown, so it doesn't go with --json")
    if len(lines) > 1 and (args.script or args.test or args.save or args.template):
        raise OpdiffError(f"--script, --test, --save and --template are for one call, not {len(lines)}")
    paths = [path for path in (args.script, args.test, args.save) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise OpdiffError("--script, --test and --save each need a file of their own")
    for path in paths:  # now, and not after a long shrink
        if path.is_dir() or not path.parent.is_dir():
            raise OpdiffError(f"can't write {path}: name a file in a folder that exists")


def _result(line: str, args: argparse.Namespace) -> Result:
    options = common.keywords(args, *common.RUN, *common.STANDARD, "scale_down")
    options |= {"inputs": _arrays(args.inputs, ""), "upstream": _arrays(args.upstream, "out")}
    subject = Recorded(_arrays(args.recorded, "out")) if args.recorded else args.subject
    subject = subject if args.pull_request else common.with_patch(subject, args)  # a PR patches `after`
    result = check(line, subject, **options)
    if args.shrink and result.verdict in FAILING:
        common.tell(say("Shrinking, for up to {seconds} s", seconds=f"{args.budget:g}"), args)
        return result.shrink(args.budget)
    return result


def _arrays(options: list[str] | None, lone: str) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for text in options or ():
        name, _, path = ("", "", text) if Path(text).exists() or "=" not in text else text.partition("=")
        for key, array in named_arrays({name: path}, lone).items():
            if key in found:
                raise OpdiffError(f"{key or 'an input'} is given twice; name each file, as in NAME={path}")
            found[key] = array
    return found or None


def _text(result: Result, args: argparse.Namespace) -> str:
    if args.pull_request:
        after = common.with_patch(args.after or args.subject, args) if args.patch else args.after
        options = {"lang": args.lang, "template": args.template, "checkout": args.checkout}
        return result.to_pull_request(after, **options).rstrip("\n")
    has_run = any(run.values or run.failure for run in result.runs)
    source = result.source(args.checkout) if has_run and (args.source or args.checkout) else None
    if args.json:
        extra = {"source": source.to_dict()} if source else {}
        return json.dumps(result.to_dict() | extra, allow_nan=False)
    if args.markdown or args.template:
        appendix = source.to_markdown(args.lang) if source else ""
        return f"{result.to_markdown(args.lang, args.template)}\n{appendix}".rstrip("\n")
    blocks = finding(result, detailed=args.details) + (source._blocks() if source else [])
    return as_text(blocks, args.lang, unfold=True)


def _write_files(result: Result, args: argparse.Namespace) -> bool:
    """If one file can't be written, the others still are."""
    writers = {
        args.save: result.save,
        args.script: lambda path: write_whole(path, result.to_script()),
        args.test: lambda path: write_whole(path, result.to_test(op_test=args.op_test)),
    }
    wrote_all = True
    for path in filter(None, writers):
        try:
            writers[path](path)
            common.tell(say("Wrote {path}", path=path), args)
        except (OpdiffError, OSError) as error:
            print(f"opdiff: {path} was not written: {error}", file=sys.stderr)
            wrote_all = False
    return wrote_all
