"""Pages on a terminal. A number is rounded to four digits, and never cut or wrapped to make a table fit."""

import textwrap
from collections.abc import Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Table

from explorer.catalog.units import cell
from explorer.cli.output import console, print_json, say, tell
from explorer.views.page import Grid, Page, Pairs

GAP = 2  # spaces between columns
MIN_PROSE_WIDTH = 20
RULE_UNDER_HEADER = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")


def print_page(page: Page) -> None:
    for block in page.blocks:
        if isinstance(block, Grid):
            (_print_glossary if block.is_prose else print_grid)(block)
        elif isinstance(block, Pairs):
            _print_pairs(block)
        elif block.indent is None:
            say(block.text, style=block.style)
        else:
            width = console().width
            say(
                textwrap.fill(
                    block.text, width, initial_indent=block.indent, subsequent_indent="  ", break_long_words=False
                )
            )


def print_answer(page: Page, details: object, as_json: bool) -> None:
    for warning in page.warnings:
        tell(warning, style="yellow")
    if as_json:
        print_json(details)
    else:
        print_page(page)


def print_grid(grid: Grid) -> None:
    """Too wide a table folds its headers, but for the first `unfolded`, then continues below with its first column."""
    rows, columns, unfolded, _ = grid
    cells = {name: [cell(row[name]) for row in rows] for name in columns}
    cell_widths = {name: max(map(cell_len, cells[name]), default=0) for name in columns}
    screen = console().width

    def width(headers: Mapping[str, str]) -> int:
        return sum(max(cell_widths[name], *map(cell_len, headers[name].split("\n"))) + GAP for name in headers) - GAP

    def fitted(names: Sequence[str]) -> dict[str, str]:
        headers = {name: name for name in names}
        for name in reversed(names):
            if width(headers) > screen and name not in columns[:unfolded]:
                headers[name] = _fold(name, cell_widths[name])
        return headers

    blocks = [fitted(columns[:2])]
    for name in columns[2:]:
        if width(wider := fitted([*blocks[-1], name])) <= screen:
            blocks[-1] = wider
        else:
            blocks.append(fitted([columns[0], name]))

    for place, block in enumerate(blocks):
        table = _table()
        for name in block:
            table.add_column(block[name], justify="left" if grid.is_text(name) else "right", no_wrap=True)
        for row in zip(*(cells[name] for name in block), strict=True):
            table.add_row(*row)
        if place:
            say()
        console(width=max(screen, width(block))).print(table)


def _print_pairs(block: Pairs) -> None:
    width = max(map(len, block.pairs))
    room = max(console().width - width - 2 * GAP, MIN_PROSE_WIDTH)
    for name, value in block.pairs.items():
        say(f"  {name:{width}}  {textwrap.shorten(str(value), room, placeholder='...') if block.shortened else value}")


def _print_glossary(grid: Grid) -> None:
    table = _table()
    for header in grid.columns:
        table.add_column(header, no_wrap=header != grid.columns[-1], overflow="fold")
    for row in grid.rows:
        table.add_row(*(str(row[name]) for name in grid.columns))
    console().print(table)


def _table() -> Table:
    return Table(box=RULE_UNDER_HEADER, show_edge=False, pad_edge=False, padding=(0, GAP - 1, 0, 0))


def _fold(name: str, width: int) -> str:
    """Breaks a name after underscores, into lines as wide as its longest word or its cells."""
    words = name.replace("_", "_\n").split("\n")
    width = max(width, *map(cell_len, words))
    lines = [""]
    for word in words:
        if cell_len(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(lines)
