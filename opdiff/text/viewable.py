"""What displays itself in a terminal, in a notebook and in a pull request, from one list of blocks."""

from abc import ABC, abstractmethod

from opdiff.text.blocks import Block
from opdiff.text.html import as_html
from opdiff.text.markdown import Markdown, as_markdown
from opdiff.text.terminal import as_text


class Viewable(ABC):
    @abstractmethod
    def _blocks(self) -> list[Block]: ...

    def to_markdown(self, lang: str = "en") -> Markdown:
        """Text for a pull request or an issue, in `en` or `zh`."""
        return as_markdown(self._blocks(), lang)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())
