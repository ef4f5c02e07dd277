"""Blocks for a notebook. Text takes the page's colour and fills are translucent, so any theme will do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from opdiff.text.blocks import Block, Bullets, Code, Heading, Headline, Link, Table, Text, printable
from opdiff.text.colours import REFERENCE, SUBJECT, verdict_colour

# A shadow at each edge beyond which a table goes on. Strips in the page's colour scroll along, and cover it at the ends.
_PAGE = "linear-gradient(var(--jp-layout-color0, Canvas) 0 0)"
_SHADOWS = f"""background: {_PAGE} left / 1.2em 100% no-repeat local, {_PAGE} right / 1.2em 100% no-repeat local,
  linear-gradient(to right, #888c, #8880) left / 1.2em 100% no-repeat,
  linear-gradient(to left, #888c, #8880) right / 1.2em 100% no-repeat;"""

# The class is doubled where JupyterLab's own rules would otherwise win.
_CSS = f"""
.opdiff {{ max-width: 62em; min-width: 0; line-height: 1.45; overflow-wrap: anywhere; contain: inline-size; }}
.opdiff.opdiff p, .opdiff.opdiff ul {{ margin: .4em 0; text-align: left; }}
.opdiff.opdiff .od-headline {{ margin-top: .9em; font-weight: 600; }}
.opdiff.opdiff .od-headline:first-child {{ margin-top: .2em; }}
.opdiff .od-verdict {{ padding: .1em .6em; border-radius: 1em; color: #fff; white-space: nowrap; }}
.opdiff .od-quiet {{ opacity: .75; font-size: .92em; }}
.opdiff.opdiff pre {{ margin: .5em 0; padding: .5em .7em; border-radius: 4px; background: #8882; color: inherit;
  font-size: .92em; white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere; }}
.opdiff.opdiff pre.od-lines {{ white-space: pre; overflow-x: auto; }}
.opdiff .od-scroll {{ overflow-x: auto; margin: .5em 0; {_SHADOWS} }}
.opdiff.opdiff table {{ margin: 0; width: auto; border-collapse: collapse; table-layout: auto; color: inherit;
  font-size: .95em; font-variant-numeric: tabular-nums; }}
.opdiff.opdiff.opdiff tr {{ background: none; }}
.opdiff.opdiff th, .opdiff.opdiff td {{ padding: .2em .7em; border-bottom: 1px solid #8884; max-width: none;
  text-align: right; white-space: nowrap; }}
.opdiff.opdiff .od-words {{ text-align: left; white-space: normal; overflow-wrap: normal; }}
.opdiff.opdiff th.od-side0 {{ border-bottom: 3px solid {SUBJECT}; }}
.opdiff.opdiff th.od-side1 {{ border-bottom: 3px solid {REFERENCE}; }}
.opdiff .od-side0 {{ background: {SUBJECT}22; }}
.opdiff .od-side1 {{ background: {REFERENCE}22; }}
.opdiff details {{ margin: .3em 0; }}
.opdiff summary {{ display: list-item; cursor: pointer; opacity: .85; }}
.opdiff button {{ padding: .25em .9em; border: 1px solid #888; border-radius: 4px; background: #8882;
  color: inherit; font: inherit; cursor: pointer; }}
"""

# The clipboard API is missing on plain HTTP, which is how remote notebooks are often served.
_COPY = (
    "const t = this.nextElementSibling; t.hidden = false; t.select(); "
    "const done = document.execCommand('copy'); t.hidden = done; "
    "this.textContent = done ? 'Copied' : 'Press Ctrl+C';"
)


def as_html(blocks: Iterable[Block], *, copy: str | None = None) -> str:
    return framed(unframed(blocks), copy)


def framed(body: str, copy: str | None = None) -> str:
    """HTML in our style. With `copy`, a button above it puts that text on the clipboard."""
    button = ""
    if copy is not None:
        button = f'<button onclick="{_COPY}">Copy</button><textarea hidden readonly>{escape(copy)}</textarea>'
    style = " ".join(_CSS.split())
    return f'<style>{style}</style><div class="opdiff tex2jax_ignore mathjax_ignore">{button}{body}</div>'


def unframed(blocks: Iterable[Block]) -> str:
    return "".join(map(_one, blocks))


def _plain(text: str) -> str:
    return escape(printable(text))


def _one(block: Block) -> str:
    match block:
        case Headline(verdict, parts):
            colour = verdict_colour(getattr(verdict, "template", verdict))
            badge = f'<span class="od-verdict" style="background:{colour}">{_plain(verdict)}</span>'
            return f'<p class="od-headline">{badge} {_plain(" · ".join(parts))}</p>'
        case Heading(text):
            return f'<p class="od-headline">{_plain(text)}</p>'
        case Link(text, place, url):
            where = f'<a href="{escape(url)}">{_plain(place)}</a>' if url else _plain(place)
            return f"<p>{_plain(text)} {where}</p>"
        case Text(text, quiet):
            return f'<p class="od-quiet">{_plain(text)}</p>' if quiet else f"<p>{_plain(text)}</p>"
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{_plain(item)}</li>' for item in items)}</ul>"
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
