"""What a case is, and how options and a problem's shape expand to cases."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gpubatch.arrays import Shape
from gpubatch.backends.registry import BACKENDS
from gpubatch.errors import JobRefusedError, suggest
from gpubatch.formulas.methods import METHODS


class Case(NamedTuple):
    shape: Shape  # of the values: the batch, then the interpolated axes
    sizes: Shape  # of the output along each interpolated axis
    device: str = "cpu"
    method: str = "linear"
    dtype: str = "float32"
    positions: str = "grid"
    position_dtype: str = "float32"
    nodes: str = "index"
    layout: str = "c"
    outside: float = 0.0
    seed: int = 0

    @property
    def batch(self) -> Shape:
        return self.shape[: -len(self.sizes)]

    def __str__(self) -> str:
        """The arguments that select exactly this case."""
        options = [
            f"--{name.replace('_', '-')}={getattr(self, name)}"
            for name, default in self._field_defaults.items()
            if getattr(self, name) != default or name in ("device", "method", "dtype", "positions")
        ]
        problem = ":".join("x".join(map(str, part)) for part in (self.shape, self.sizes))
        return " ".join([*options, problem])


def _choice(*choices: str) -> Callable[[str], str]:
    def choose(word: str) -> str:
        if word.lower() not in choices:
            raise ValueError(suggest(word, choices))
        return word.lower()

    return choose


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError("Give a share from 0 to 1.")
    return float(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("Give a whole number.")
    return int(text)


OPTIONS: dict[str, Callable[[str], Any]] = {
    "device": _choice(*BACKENDS),
    "method": _choice(*METHODS),
    "dtype": _choice("float32", "float64", "complex64", "complex128"),
    "positions": _choice("grid", "warp", "own", "random"),
    "position_dtype": _choice("float32", "float64"),
    "nodes": _choice("index", "even", "uneven", "column"),
    "layout": _choice("c", "fortran", "batch-last"),
    "outside": _share,
    "seed": _seed,
}


def expand(problem: str, options: Mapping[str, str]) -> Iterator[Case]:
    """Every combination of the options' comma lists."""
    shape, sizes = _parse_problem(problem)
    lists = [
        [_parse_value(name, word.strip()) for word in text.split(",")]
        for name, text in options.items()
    ]
    for combination in itertools.product(*lists):
        yield Case(shape, sizes, **dict(zip(options, combination, strict=True)))


def _parse_value(name: str, word: str) -> Any:
    try:
        return OPTIONS[name](word)
    except ValueError as error:
        raise JobRefusedError(
            f"--{name.replace('_', '-')}: '{word}' is not valid. {error}"
        ) from None


def _parse_problem(problem: str) -> tuple[Shape, Shape]:
    dims = r"[1-9]\d*(?:x[1-9]\d*)*"
    if found := re.fullmatch(f"({dims}):({dims})", problem.lower()):
        shape, sizes = (tuple(map(int, part.split("x"))) for part in found.groups())
        if len(sizes) <= len(shape):
            return shape, sizes
    raise JobRefusedError(
        f"'{problem}' is not a problem. Give the values' shape and then the new sizes of their "
        "last axes, as in 8x181x360:361x720."
    )
