"""Generated data sets whose exact interpolation is known."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from gpubatch.errors import JobRefusedError, suggest
from gpubatch.labels.variable import Variable
from gpubatch.storage.outputs import write_variable

_DAYS = 128


def ridges(day: Any, latitude: Any, longitude: Any) -> NDArray[np.float64]:
    """A temperature that bends only at whole degrees, so `linear` is exact on a 1-degree grid."""
    waves = _zigzag(longitude - 3 * day, 45) * _zigzag(latitude + day, 30)
    temperature: NDArray[np.float64] = 300 - 0.5 * np.abs(latitude) + 12 * waves
    return temperature


def _zigzag(x: Any, half_period: int) -> Any:
    return 2 * np.abs(x / half_period % 2 - 1) - 1


def write_sample(name: str, path: Path) -> None:
    if name != "ridges":
        raise JobRefusedError(
            f"input.path: there is no sample '{name}'. {suggest(name, ['ridges'])}"
        )
    coordinates = {
        "time": (np.arange(_DAYS), "days since 2000-01-01"),
        "latitude": (np.arange(-90.0, 91), "degrees_north"),
        "longitude": (np.arange(0.0, 361), "degrees_east"),
    }
    group = zarr.create_group(path, attributes={"title": "Generated sample: ridges"})
    for dim, (labels, units) in coordinates.items():
        write_variable(group, Variable(dim, (dim,), labels, {"units": units}))
    values = ridges(*np.ix_(*(labels for labels, _ in coordinates.values()))).astype(np.float32)
    temperature = Variable("temperature", tuple(coordinates), values, {"units": "K"})
    write_variable(group, temperature, chunks=(4, *values.shape[1:]))
