"""How a notebook ends: in its last cell, or early if there is nothing to investigate."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from IPython.display import display

from opdiff.errors import NothingCompared, OpdiffError
from opdiff.notebook.stale import guard_later_cells
from opdiff.results.result import Result
from opdiff.text.markdown import Markdown


def publish(results: Result | Iterable[Result], text: str | None = None) -> None:
    """Show the text for the pull request, and hand the finding to `opdiff report`.

    The first result gives the report its verdict. `text` is Markdown, by default the results' own.
    """
    found = list(results) if isinstance(results, Iterable) else [results]
    if wrong := [x for x in found if not isinstance(x, Result)]:
        raise OpdiffError(f"publish takes a Result or several, not a {type(wrong[0]).__name__}")
    if text is None:
        parts = [results] if hasattr(results, "to_markdown") else found
        text = _joined([part.to_markdown for part in parts], "en")
    if not isinstance(text, str):
        raise OpdiffError(f"the text to publish must be a string of Markdown, not a {type(text).__name__}")
    shown = text if isinstance(text, Markdown) else Markdown(text)
    chinese = str(shown.versions().get("zh", ""))
    finding = {"format": 1, "text": str(text), "zh": chinese, "results": [x.to_dict() for x in found]}
    display(shown, metadata={"opdiff": finding})


def _joined(writers: list[Callable[[str], Markdown]], lang: str) -> Markdown:
    texts = [write(lang) for write in writers]
    preview = [block for part in texts for block in part.preview]
    return Markdown("\n".join(texts)).written(preview, lang, partial(_joined, writers))


def require(result: Result) -> Result:
    """The result, if both sides ran the call. If not, publish it and end the notebook with one line."""
    if not isinstance(result, Result):
        raise OpdiffError(f"require takes a Result, not a {type(result).__name__}")
    guard_later_cells()
    if result.checked and not any(run.failure for run in result.runs):
        return result
    publish(result)
    raise NothingCompared(f"the rest of this notebook needs values from both sides. {result.summary}")
