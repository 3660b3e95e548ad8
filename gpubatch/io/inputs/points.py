"""A table of stations, as a variable for each column."""

import csv
import io
import re
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.geography import LATITUDE, LONGITUDE
from gpubatch.cf.horizontal.targets import STATION
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.io.location import Location

_HEADINGS = {
    LATITUDE: re.compile(r"(.*[ _])?lat(itude)?([ _]?[(\[].*|[ _](deg|dd|n).*)?"),
    LONGITUDE: re.compile(r"(.*[ _])?(lon|long|lng|longitude)([ _]?[(\[].*|[ _](deg|dd|e).*)?"),
}
_UNITS = {LATITUDE: ("degrees_north", 90), LONGITUDE: ("degrees_east", 360)}
# A leading zero, or more digits than a float keeps, marks an identifier.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?|")


def open_points(location: Location, _group: list[str]) -> dict[str, Dataset]:
    filesystem, path = location.filesystem()
    try:
        text = filesystem.cat_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8") from None
    heading = text.strip().partition("\n")[0]
    delimiter = max(",;\t", key=heading.count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    numbered = [(reader.line_num, [x.strip() for x in row]) for row in reader]
    rows = {line: row for line, row in numbered if any(row)}
    if len(rows) < 2:
        raise ValueError("it needs a header, and then a line for each point")
    names = rows.pop(next(iter(rows)))
    for line, row in rows.items():
        if any(row[len(names) :]):
            raise ValueError(f"line {line} has {len(row)} fields, and the header {len(names)}")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"two columns are called '{twice[0]}'")
    columns = {
        name: [[*row, *[""] * k, ""][k] for row in rows.values()]
        for k, name in enumerate(names)
        if name
    }
    if delimiter != ",":  # where a comma may be the decimal point
        columns = {name: _with_points(cells) for name, cells in columns.items()}
    return {str(location): table_of(columns, [f"line {line}" for line in rows])}


def table_of(columns: dict[str, Any], rows: list[str]) -> Dataset:
    """Each column is an array, or a list of texts. `rows` name them in messages."""
    variables = {name: Variable(name, (STATION,), _typed(cells)) for name, cells in columns.items()}
    for kind, pattern in _HEADINGS.items():
        if len(found := [name for name in columns if pattern.fullmatch(name.lower())]) != 1:
            raise ValueError(
                f"one column must be called {kind}, but the header has {', '.join(columns)}"
            )
        (units, most), name = _UNITS[kind], found[0]
        degrees = np.array([_as_float(x) for x in columns[name]])
        if len(bad := np.flatnonzero(~(abs(degrees) <= most))):
            raise ValueError(
                f"{rows[bad[0]]}: '{columns[name][bad[0]]}' is not a {kind} in degrees"
            )
        variables[name] = Variable(
            name, (STATION,), degrees, {"standard_name": kind, "units": units}
        )
    return Dataset(variables)


def _with_points(cells: list[str]) -> list[str]:
    changed = [x.replace(",", ".") for x in cells]
    return changed if all(_NUMBER.fullmatch(x) for x in changed) else cells


def _as_float(cell: Any) -> float:
    try:
        return float(str(cell).replace("\u2212", "-"))
    except ValueError:
        return np.nan


def _typed(cells: Any) -> Array:
    if isinstance(cells, np.ndarray):
        return cells.astype(str) if cells.dtype.kind == "O" else cells
    if not (any(cells) and all(_NUMBER.fullmatch(x) for x in cells)):
        return np.array(cells, str)
    is_whole = all(x.lstrip("+-").isdecimal() for x in cells)
    return np.array([*map(int if is_whole else _as_float, cells)])
