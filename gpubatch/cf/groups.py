"""What a group sees of its parents."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gpubatch.arrays.regions import whole
from gpubatch.cf.conventions import FORMULA_ATTRIBUTES
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.errors import suggest

_LINKS = ("coordinates", "bounds", "grid_mapping", *FORMULA_ATTRIBUTES)
_MOST_INHERITED_BYTES = 256 * 2**20


class UnknownGroupError(Exception):
    def __init__(self, name: str, groups: Iterable[str]) -> None:
        super().__init__(f"there is no group '{name}'. {suggest(name, groups)}")


def descend(open_group: Callable[[list[str]], Dataset], path: list[str]) -> Dataset:
    """The group at a path from the root, with the root's attributes under its own."""
    opened, others = [open_group([])], list[str]()
    for depth, name in enumerate(path):
        if name not in opened[-1].groups:
            raise UnknownGroupError(name, opened[-1].groups)
        others += ["/".join(["", *path[:depth], x]) for x in opened[-1].groups if x != name]
        opened.append(open_group(path[: depth + 1]))
    *parents, group = opened
    attrs = {key: value for x in opened for key, value in x.attrs.items()}
    return with_parents(replace(group, attrs=attrs, groups=(*group.groups, *others)), parents[::-1])


def lacking(group: Dataset) -> set[str]:
    """The dimensions, and the variables that its own refer to, that it does not hold."""
    variables = group.variables.values()
    linked = " ".join(str(x.attrs[key]) for x in variables for key in _LINKS if key in x.attrs)
    dims = {dim for x in variables if x.named for dim in x.dims}
    return {*dims, *(x for x in linked.split() if not x.endswith(":"))} - group.variables.keys()


def with_parents(group: Dataset, parents: Iterable[Dataset]) -> Dataset:
    """The nearest parent comes first, and is opened only if something is lacking.

    What is inherited is read now, so that it can be fingerprinted by value.
    """
    for parent in parents if lacking(group) else ():
        while found := _offered(group, parent):
            variables = {**group.variables, **found}
            group = replace(group, variables=variables, inherited=group.inherited | set(found))
        if not lacking(group):
            break
    return group


def _offered(group: Dataset, parent: Dataset) -> dict[str, Variable]:
    sizes = {dim: size for x in group.variables.values() for dim, size in x.sizes.items()}
    found = (parent.variables[name] for name in sorted(lacking(group) & parent.variables.keys()))
    fitting = (x for x in found if all(sizes.get(dim, n) == n for dim, n in x.sizes.items()))
    return {
        x.name: replace(x, data=np.asarray(x.data[whole(x.shape)]))
        for x in fitting
        if x.nbytes <= _MOST_INHERITED_BYTES or x.dims == (x.name,)
    }
