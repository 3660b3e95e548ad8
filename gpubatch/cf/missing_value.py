"""`input.missing_value`: a marker that the data does not declare."""

from dataclasses import replace

import numpy as np

from gpubatch.cf.variable import Dataset, Variable


def with_marker(dataset: Dataset, marker: float | str | None, names: set[str]) -> Dataset:
    """Adds it to the named variables. Having been given, it settles what 0 means in all."""

    def marked(variable: Variable) -> Variable:
        attrs = dict(variable.attrs)
        if marker != "none" and variable.name in names and variable.data.dtype.kind in "iufc":
            stated = np.ravel(attrs.get("missing_value", [])).tolist()
            attrs["missing_value"] = [*stated, marker] if stated else marker
        return replace(variable, attrs=attrs, zero_is_ambiguous=False)

    if marker is None:
        return dataset
    return replace(dataset, variables={name: marked(x) for name, x in dataset.variables.items()})
