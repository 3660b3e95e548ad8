"""`output.dtype`: how computed values are stored."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import DType
from gpubatch.cf.fields import Field
from gpubatch.errors import JobFailedError, JobRefusedError


class Casting(NamedTuple):
    name: str
    dtype: DType
    attrs: dict[str, Any]
    markers: tuple[int, ...] = ()  # that mean missing in computed integers

    @classmethod
    def of(cls, field: Field, wanted: str | None) -> "Casting":
        """An integer type packs values as the input did, and gets a marker for missing ones."""
        computed, encoding = field.interpolation.dtype, field.values.encoding
        dtype = computed if wanted is None else np.dtype(wanted)
        if dtype == computed:
            return cls(field.name, dtype, field.attrs)
        if computed.kind == "c" and dtype.kind != "c":
            raise JobRefusedError(f"output.dtype: {dtype} cannot hold the complex '{field.name}'")
        attrs = {
            k: x
            for k, x in field.attrs.items()
            if k not in ("_FillValue", "missing_value", "dtype")
        }
        markers = tuple(map(int, encoding.missing)) if computed.kind in "iu" else ()
        if dtype.kind in "iu":
            if encoding.packed:
                attrs |= {"scale_factor": encoding.scale, "add_offset": encoding.offset}
            limits = np.iinfo(dtype)
            own = [int(x) for x in encoding.missing if limits.min <= x <= limits.max and x % 1 == 0]
            if computed.kind == "f" or markers:
                attrs["_FillValue"] = own[0] if own else int(limits.min or limits.max)
        return cls(field.name, dtype, attrs, markers)

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        """Fails rather than let a value wrap, overflow or turn into the marker."""
        if values.dtype == self.dtype:
            return values
        missing = np.isin(values, self.markers) if self.markers else values != values
        if self.dtype.kind in "iu":
            if "scale_factor" in self.attrs:
                values = (values - self.attrs["add_offset"]) / self.attrs["scale_factor"]
            values = np.rint(values) if values.dtype.kind == "f" else values
        with np.errstate(all="ignore"):
            stored = values.astype(self.dtype)
        marker = self.attrs.get("_FillValue", np.nan)
        if self.dtype.kind in "iu":
            lost = (stored != values) | (stored == marker)
        else:
            lost = np.isinf(stored) & ~np.isinf(values)
        if (lost := lost & ~missing).any():
            raise JobFailedError(
                f"'{self.name}' would be stored as {values[lost].flat[0]:g}, which {self.dtype} "
                "cannot hold or keeps to mean missing. Choose a wider output.dtype."
            )
        if missing.any():
            stored[missing] = marker
        return stored
