"""Generated data sets whose exact interpolation is known."""

from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.variable import Variable
from gpubatch.errors import JobRefusedError, suggest
from gpubatch.io.outputs.zarr_output import ZarrGroup

_DAYS = 128


def ridges(day: Any, latitude: Any, longitude: Any) -> Array:
    """A temperature that bends only at whole degrees, so `linear` is exact on a 1-degree grid."""
    waves = _zigzag(longitude - 3 * day, 45) * _zigzag(latitude + day, 30)
    temperature: Array = 300 - 0.5 * np.abs(latitude) + 12 * waves
    return temperature


def _zigzag(x: Any, half_period: int) -> Any:
    return 2 * np.abs(x / half_period % 2 - 1) - 1


def sample_objects(name: str) -> dict[str, bytes]:
    if name != "ridges":
        raise JobRefusedError(
            f"input.path: there is no sample '{name}'. {suggest(name, ['ridges'])}"
        )
    coordinates = {
        "time": (np.arange(_DAYS), "days since 2000-01-01"),
        "latitude": (np.arange(-90.0, 91), "degrees_north"),
        "longitude": (np.arange(0.0, 361), "degrees_east"),
    }
    output = ZarrGroup({"title": "Generated sample: ridges"})
    for dim, (labels, units) in coordinates.items():
        output.copy(Variable(dim, (dim,), labels, {"units": units}))
    values = ridges(*np.ix_(*(labels for labels, _ in coordinates.values()))).astype(np.float32)
    temperature = Variable("temperature", tuple(coordinates), values, {"units": "K"})
    output.copy(temperature, chunks=(4, *values.shape[1:]))
    return {key: read() for key, read in output.copied_chunks().items()} | output.documents()
