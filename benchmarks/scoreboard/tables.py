"""Rows, printed as Markdown while they come."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    table: str  # its heading
    cells: dict[str, str]  # by column
    sound: bool = True  # it ran, and the results agree


def ratio(above: float | None, below: float | None) -> str:
    """Empty where a side did not run, or where noise has made a difference of times negative."""
    return f"{above / below:.2f}x" if above and below and min(above, below) > 0 else ""


def met_or_missed(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def verdict(differing: Iterable[str]) -> str:
    names = ", ".join(differing)
    return f"**DIFFERENT: {names}**" if names else "agree"


def print_rows(rows: Iterable[Row]) -> bool:
    """Whether all were sound."""
    table, sound = None, True
    for row in rows:
        if row.table != table:
            table = row.table
            print(f"\n### {table}\n\n| {' | '.join(row.cells)} |\n|{'---|' * len(row.cells)}")
        print(f"| {' | '.join(row.cells.values())} |", flush=True)
        sound &= row.sound
    return sound
