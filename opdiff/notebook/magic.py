"""`%%opdiff`: check the calls in pasted lines or in an excerpt of a log."""

import argparse
import shlex
from collections import Counter
from typing import Any, NoReturn

import opdiff
from opdiff.cases.logs import FAILED_ON_GPU, calls_in, gpu_failure
from opdiff.cases.pasted import is_python
from opdiff.checks.finding import finding, headline
from opdiff.errors import OpdiffError
from opdiff.results.check import check
from opdiff.results.result import Result
from opdiff.text.blocks import Block, Fold, Text, clipped
from opdiff.text.html import as_html
from opdiff.text.progress import progress_bar, until_interrupted
from opdiff.text.terminal import as_text

_MOST_SHOWN = 50


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext opdiff` calls this."""

    def opdiff(line: str, cell: str) -> Any:
        """Check the calls in this cell, which holds lines, an excerpt of a PaddleAPITest log, or Python to run.

        %%opdiff [NAME] [--subject SIDE] [--reference SIDE] [--seed N] [--audit] [--scale-down] [--shrink]

        The variable NAME gets the Result, or a list of them if the cell has several calls.
        """
        options = _options(line)
        name, shrink = options.pop("name"), options.pop("shrink")
        answer = _run(shell, cell, options) if is_python(cell) else _check(cell, shrink, options)
        if name:
            shell.user_ns[name] = answer
        return answer

    shell.register_magic_function(opdiff, "cell", "opdiff")


def _check(cell: str, shrink: bool, options: dict[str, Any]) -> Any:
    """Each call once. If the log repeats a call, the entry that failed is used."""
    calls: dict[str, str] = {}
    for call in calls_in(cell):
        if call not in calls or gpu_failure(call):
            calls[call] = call
    if not calls:
        raise OpdiffError('this cell has no call; paste a line such as paddle.sin(Tensor([8],"float32"), )')
    results = CellResults()
    with until_interrupted(), progress_bar(len(calls) > 1, iterable=calls.values(), unit="call") as todo:
        for call in todo:
            results.append(result := check(call, **options))
            if shrink and result.verdict in ("differs", "crash", "timeout"):
                results[-1] = result.shrink()
    results.unchecked = len(calls) - len(results)
    return results[0] if len(calls) == len(results) == 1 else results


def _run(shell: Any, cell: str, options: dict[str, Any]) -> Any:
    """In the notebook's namespace. An exception is shown, and the calls until then are checked."""
    options.pop("scale_down")
    code = compile(source := shell.transform_cell(cell), shell.compile.cache(source), "exec")
    with opdiff.record() as calls:
        try:
            exec(code, shell.user_ns)
        except (Exception, SystemExit):
            shell.showtraceback()
    return calls.check(**options)


class CellResults(list[Result]):
    """The result of each call, in order."""

    unchecked = 0
    """How many calls were not checked because of an interrupt."""

    def __repr__(self) -> str:
        return as_text([self._tally(), *(block for r in self[:_MOST_SHOWN] for block in finding(r))])

    def _repr_html_(self) -> str:
        failing_first = sorted(range(len(self)), key=lambda i: self[i].verdict in ("match", "random"))
        folds = [Fold(f"[{i}] {_title(self[i])}", finding(self[i])) for i in failing_first[:_MOST_SHOWN]]
        return as_html([self._tally(), *folds])

    def _tally(self) -> Block:
        counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(r.verdict for r in self).most_common())
        sentences = [f"{len(self)} calls: {counts}."] if self else []
        if on_gpu := sum(map(_failed_on_gpu, self)):
            sentences.append(f"{on_gpu} did not pass on a GPU in the log, and ran on the CPU here.")
        if self.unchecked:
            sentences.append(f"{self.unchecked} of {len(self) + self.unchecked} were not checked.")
        if len(self) > _MOST_SHOWN:
            sentences.append(f"{_MOST_SHOWN} are shown.")
        return Text(" ".join(sentences))


def _failed_on_gpu(result: Result) -> bool:
    return any(note.kind == FAILED_ON_GPU for note in result.notes)


def _title(result: Result) -> str:
    head = headline(result, next(iter(result.differences), None))
    api = result.case.api if result.case else clipped(result.to_dict()["case"], 40)
    return " · ".join([api, head.verdict, *head.parts, *["not passed on a GPU"] * _failed_on_gpu(result)])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OpdiffError(f"{message}\n{self.format_usage()}")


def _options(line: str) -> dict[str, Any]:
    parser = _Parser(prog="%%opdiff", add_help=False)
    parser.add_argument("name", nargs="?", metavar="NAME")
    parser.add_argument("--subject", default=argparse.SUPPRESS, metavar="SIDE")
    parser.add_argument("--reference", default=argparse.SUPPRESS, metavar="SIDE")
    parser.add_argument("--seed", type=int, default=0)
    for number in ("--rtol", "--atol", "--timeout"):
        parser.add_argument(number, type=float, default=argparse.SUPPRESS)
    for switch in ("--bitwise", "--audit", "--scale-down", "--shrink"):
        parser.add_argument(switch, action="store_true")
    try:
        options = vars(parser.parse_args(shlex.split(line)))
    except ValueError as error:
        parser.error(str(error))
    if options["name"] and not options["name"].isidentifier():
        parser.error(f"{options['name']!r} is not a variable's name; calls go on the lines below")
    return options
