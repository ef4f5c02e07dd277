"""Blocks for a notebook. Text takes the page's colour and fills are translucent, so any theme will do."""

import re
from collections.abc import Iterable, Sequence
from html import escape

import jinja2
from markupsafe import Markup

from opdiff.text import colours
from opdiff.text.blocks import Block, Bullets, Code, Heading, Headline, Link, Table, Text, printable
from opdiff.text.phrases import code_runs

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("opdiff", ""), autoescape=True, trim_blocks=True)


def as_html(blocks: Iterable[Block]) -> str:
    return framed(unframed(blocks))


def framed(body: str) -> str:
    """HTML in our style."""
    style = " ".join(rendered("text/templates/style.css").split())
    return f'<style>{style}</style><div class="opdiff tex2jax_ignore mathjax_ignore">{body}</div>'


def rendered(template: str, /, **values: object) -> str:
    """Fill in a template, which is named by its path in the package."""
    return _TEMPLATES.get_template(template).render(values, colours=colours)


def unframed(blocks: Iterable[Block]) -> str:
    return "".join(map(_one, blocks))


def inline(text: str) -> Markup:
    """Text that may hold `code spans`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def _plain(text: str) -> str:
    return escape(printable(text))


def _sentence(text: str) -> str:
    return "".join(f"<code>{_plain(x)}</code>" if is_code else _plain(x) for is_code, x in code_runs(text))


def _one(block: Block) -> str:
    match block:
        case Headline(verdict, parts):
            colour = colours.verdict_colour(getattr(verdict, "english", verdict))
            badge = f'<span class="od-verdict" style="background:{colour}">{_plain(verdict)}</span>'
            return f'<p class="od-headline">{badge} {_plain(" · ".join(parts))}</p>'
        case Heading(text):
            return f'<p class="od-headline">{_sentence(text)}</p>'
        case Link(text, place, url):
            where = f'<a href="{escape(url)}">{_plain(place)}</a>' if url else _plain(place)
            return f"<p>{_sentence(text)} {where}</p>"
        case Text(text, quiet):
            return f'<p class="od-quiet">{_sentence(text)}</p>' if quiet else f"<p>{_sentence(text)}</p>"
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{_sentence(item)}</li>' for item in items)}</ul>"
        case Code():
            text = escape("\n".join(block.lines))  # one long line may wrap, but code may not
            return f'<pre class="od-lines">{text}</pre>' if "\n" in text else f"<pre>{text}</pre>"
        case Table(header, rows):
            head, body = _row(block, "th", header), "".join(_row(block, "td", row) for row in rows)
            return f'<div class="od-scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'
    return f"<details><summary>{_plain(block.title)}</summary>{unframed(block.blocks)}</details>"


def _row(table: Table, tag: str, cells: Sequence[str]) -> str:
    def cell(column: int, text: str) -> str:
        names = ["od-words"] if column in table.words else []
        names += [f"od-side{side}" for side, at in enumerate(table.sides) if at == column]
        attribute = f' class="{" ".join(names)}"' if names else ""
        return f"<{tag}{attribute}>{_plain(text)}</{tag}>"

    return f"<tr>{''.join(cell(*item) for item in enumerate(cells))}</tr>"
