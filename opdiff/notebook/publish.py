"""How a notebook ends: in its last cell, or early if there is nothing to investigate."""

import re
from collections.abc import Iterable
from dataclasses import replace

from IPython.core.getipython import get_ipython
from IPython.display import display

from opdiff.errors import NothingCompared, OpdiffError
from opdiff.fix.write_up import PullRequest
from opdiff.notebook.stale import guard_later_cells
from opdiff.results.result import Result
from opdiff.text.blocks import Fold
from opdiff.text.markdown import Markdown, as_markdown
from opdiff.text.phrases import phrase, say

SECTIONS = ("cause", "change", "extent")
# By cell: the number of its run, and its claims that held, each after its section.
_held: dict[str, tuple[int, list[tuple[str | None, str]]]] = {}


def publish(results: Result | Iterable[Result], text: str | None = None) -> None:
    """Show the text for the pull request, and hand the finding to `opdiff report`.

    The first result gives the report its verdict. `text` is Markdown, by default the results' own.
    That, or a pull request, gets the notebook's claims that held.
    """
    found = list(results) if isinstance(results, Iterable) else [results]
    if wrong := [x for x in found if not isinstance(x, Result)]:
        raise OpdiffError(f"publish takes a Result or several, not a {type(wrong[0]).__name__}")
    conclusions = [claim for _, claims in _held.values() for claim in claims]
    if isinstance(text, PullRequest):
        write_up, lang, template = text._made_from
        text = replace(write_up, conclusions=conclusions).pull_request(lang, template)
    elif text is None and hasattr(results, "to_markdown") and not isinstance(results, Result):
        text = results.to_markdown()
    elif text is None:
        first = replace(found[0]._write_up(), conclusions=conclusions).report("en").preview if found else []
        rest = (Fold(say("A further result"), x.to_markdown().preview) for x in found[1:])
        text = as_markdown([*first, *rest])
    if not isinstance(text, str):
        raise OpdiffError(f"the text to publish must be a string of Markdown, not a {type(text).__name__}")
    shown = text if isinstance(text, Markdown) else Markdown(text)
    chinese = str(shown.versions().get("zh", ""))
    finding = {"format": 1, "text": str(text), "zh": chinese, "results": [x.to_dict() for x in found]}
    display(shown, metadata={"opdiff": finding})


def conclude(claim: str, holds: bool, section: str | None = None, zh: str = "") -> None:
    """Keep a claim for the text. A cell that runs again withdraws its earlier claims, and those made after them."""
    if shell := get_ipython():
        message = getattr(shell, "parent_header", {})
        cell = message.get("metadata", {}).get("cellId") or shell.history_manager.input_hist_raw[-1]
        while cell in _held and _held[cell][0] != shell.execution_count:
            _held.popitem()
        in_both = say("{en}", en=_with_code(claim), zh=_with_code(zh or claim))  # its Chinese is "{zh}"
        _held.setdefault(cell, (shell.execution_count, []))[1].extend([(section, in_both)] * holds)


def _with_code(claim: str) -> str:
    pieces = enumerate(re.split("`([^`]+)`", claim))
    parts = {f"p{n}": say("{symbol}", symbol=x) if n % 2 else x for n, x in pieces}
    return phrase("".join(f"{{{name}}}" for name in parts), parts)


def require(result: Result) -> Result:
    """The result, if both sides ran the call. If not, publish it and end the notebook with one line."""
    if not isinstance(result, Result):
        raise OpdiffError(f"require takes a Result, not a {type(result).__name__}")
    guard_later_cells()
    _held.clear()
    if result.checked and not any(run.failure for run in result.runs):
        return result
    publish(result)
    raise NothingCompared(f"the rest of this notebook needs values from both sides. {result.summary}")
