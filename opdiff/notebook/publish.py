"""How a notebook ends: in its last cell, or early if there is nothing to investigate."""

from __future__ import annotations

from collections.abc import Iterable

from IPython.display import display

from opdiff.errors import NothingCompared, OpdiffError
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
        texts = [part.to_markdown() for part in parts]
        text = Markdown("\n".join(texts))
        text.preview = [block for part in texts for block in part.preview]
    if not isinstance(text, str):
        raise OpdiffError(f"the text to publish must be a string of Markdown, not a {type(text).__name__}")
    finding = {"format": 1, "text": str(text), "results": [result.to_dict() for result in found]}
    display(text if isinstance(text, Markdown) else Markdown(text), metadata={"opdiff": finding})


def require(result: Result) -> Result:
    """The result, if both sides ran the call. If not, publish it and end the notebook with one line."""
    if not isinstance(result, Result):
        raise OpdiffError(f"require takes a Result, not a {type(result).__name__}")
    if result.checked and not any(run.failure for run in result.runs):
        return result
    publish(result)
    raise NothingCompared(f"the rest of this notebook needs values from both sides. {result.summary}")
