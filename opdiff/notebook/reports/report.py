"""A report's summary. It is stored in the executed notebook, where the index reads it."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

FORMAT = 1
KEY = "opdiff"
"""In the metadata of the output of `opdiff.publish`, and of an executed notebook."""


@dataclass
class Report:
    name: str
    title: str
    """In Markdown."""
    created: str
    results: list[dict[str, Any]] = field(default_factory=list)
    """As `Result.to_dict` gives them, the main one first."""
    failure: str | None = None
    """Why the notebook ended early, if it did."""
    thumbnail: str | None = None
    """The path of a figure, from the report's folder."""
    has_text: bool = False
    command: str | None = None

    @property
    def verdict(self) -> str:
        if self.failure:
            return "failed"
        return self.results[0]["verdict"] if self.results else "no finding"

    @property
    def causes(self) -> list[str]:
        """A crash or a hang counts as one, as in a catalogue."""
        causes = [d["cause"] for result in self.results for d in result["differences"]]
        return list(dict.fromkeys([*causes, *(v for v in self.verdicts if v in ("crash", "timeout"))]))

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(result["verdict"] for result in self.results)

    @property
    def operators(self) -> set[str]:
        return {result["case"].partition("(")[0] for result in self.results if result["case"]}

    @property
    def builds(self) -> list[dict[str, Any]]:
        every = [result[side] for result in self.results for side in ("subject", "reference")]
        return list({json.dumps(build): build for build in every if build["version"]}.values())

    def keep_in(self, notebook: NotebookNode) -> None:
        notebook.metadata[KEY] = {"format": FORMAT, **asdict(self)}

    @classmethod
    def read(cls, path: Path) -> Report | None:
        """None for a notebook that is not one of our reports."""
        try:
            data = json.loads(path.read_bytes())["metadata"][KEY]
            return cls(**data) if data.pop("format") == FORMAT and data["name"] == path.stem else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None


def published(notebook: NotebookNode) -> list[dict[str, Any]]:
    """What each call of `opdiff.publish` handed over: `results` and `text`."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return [output.metadata[KEY] for output in outputs if KEY in output.get("metadata", ())]
