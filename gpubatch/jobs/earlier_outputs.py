"""Whether an output from before the rules in `cf/` holds what its job gives today."""

import numpy as np

from gpubatch.cf.contents import Contents
from gpubatch.cf.masking import is_masked
from gpubatch.cf.packing import encoding_of


def first_change(contents: Contents) -> str | None:
    """It reads each variable that has limits or a default fill, since only its values can tell."""
    if changed := [x for x in contents.conclusions if x.alters]:
        return str(changed[0])
    for field in contents.fields:
        fill, given = field.encoding.missing[:1], field.values
        is_implied = set(fill) - set(encoding_of(given.data.dtype, given.attrs).missing)
        if is_implied and field.encoding != field.operator.encoding:
            ends = np.iinfo(field.encoding.stored)
            if fill[0] != (ends.min or ends.max):
                return f"{field.name} has the fill value {fill[0]}"
    read = dict.fromkeys(x for field in contents.fields for x in field.variables)
    return next((f"some values of {x.name} are missing" for x in read if is_masked(x)), None)
