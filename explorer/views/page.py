"""A result as lines and tables, before anything is known of the screen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from explorer.catalog.units import cell

COLOURS = {"yellow": "#b36b00", "red": "#d62728"}


class Figure(str):
    """A number already written out, which still lines up on the right."""


def percent(change: float | None) -> Figure | None:
    return None if change is None else Figure(f"{change:+z.1%}")


class Text(NamedTuple):
    text: str
    style: str | None = None  # bold, or one of the COLOURS
    indent: str | None = None  # with none the line is never broken, so that a path or a command can be copied


class Pairs(NamedTuple):
    pairs: Mapping[str, object]
    shortened: bool = False  # each value is prose that may be cut to fit


class Grid(NamedTuple):
    rows: Sequence[Mapping[str, object]]
    columns: Sequence[str]
    unfolded: int = 1  # the first headers, which stay on one line
    is_prose: bool = False  # its last column, which may then wrap

    def is_text(self, column: str) -> bool:
        return any(type(row[column]) is str for row in self.rows)


@dataclass
class Page:
    blocks: list[Text | Pairs | Grid] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # for standard error
    parts_start: int | None = None  # the block at which a result's breakdown begins

    def say(self, text: str = "", *, style: str | None = None) -> None:
        self.blocks.append(Text(text, style))

    def heading(self, text: str) -> None:
        self.say("\n" * bool(self.blocks) + text, style="bold")

    def wrap(self, text: str, *, indent: str = "") -> None:
        self.blocks.append(Text(text, None, indent))

    def pairs(self, pairs: Mapping[str, object], *, shortened: bool = False) -> None:
        self.blocks.append(Pairs(pairs, shortened))

    def table(
        self,
        rows: Sequence[Mapping[str, object]],
        columns: Sequence[str] | None = None,
        *,
        unfolded: int = 1,
        is_prose: bool = False,
    ) -> None:
        self.blocks.append(Grid(rows, list(rows[0]) if columns is None else columns, unfolded, is_prose))

    def html(self) -> str:
        blocks = (*(Text(warning, "yellow") for warning in self.warnings), *self.blocks)
        # The classes keep MathJax from reading a user's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, blocks))}</div>'


def _html(block: Text | Pairs | Grid) -> str:
    if isinstance(block, Text):
        style = "font-weight:bold" if block.style == "bold" else f"color:{COLOURS.get(block.style or '', 'inherit')}"
        text = escape(block.text.strip("\n"))
        return f'<p style="white-space:pre-wrap;margin:.5em 0;{style}">{text}</p>' * bool(text)
    if isinstance(block, Pairs):
        rows = [_cell("td", name.strip(), True) + _cell("td", value, True) for name, value in block.pairs.items()]
    else:
        is_text = {name: block.is_text(name) for name in block.columns}
        rows = ["".join(_cell("th", name, is_text[name]) for name in block.columns)]
        rows += ["".join(_cell("td", row[name], is_text[name]) for name in block.columns) for row in block.rows]
    return f'<table style="margin-left:0">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


def _cell(tag: str, value: object, is_text: bool) -> str:
    return f'<{tag} style="text-align:{"left" if is_text else "right"}">{escape(cell(value))}</{tag}>'
