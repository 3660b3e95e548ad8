"""The part of an interpolation that decides which code runs."""

from typing import NamedTuple

import numpy as np

from gpubatch.arrays.regions import Shape
from gpubatch.formulas.blend import Blend
from gpubatch.formulas.methods import averages
from gpubatch.formulas.parameters import StencilSpec


class KernelSpec(NamedTuple):
    blend: Blend
    locators: tuple[StencilSpec, ...]
    sizes: Shape  # of the whole axes

    @property
    def takes_numbers(self) -> bool:
        """Whether the numbers of target cells stand in for positions."""
        return averages(self.locators[0].method)

    @property
    def is_banded(self) -> bool:
        """Whether its rulers are tables of overlaps."""
        return self.takes_numbers and not self.locators[0].column

    @property
    def units(self) -> list[int]:
        """The bytes of a word of the output, the values, each axis's positions and any columns."""
        kinds = [locator.position for locator in self.locators]
        kinds += [locator.column for locator in self.locators if locator.column]
        return [self.blend.element.word_bytes] * 2 + [np.dtype(kind).itemsize for kind in kinds]
