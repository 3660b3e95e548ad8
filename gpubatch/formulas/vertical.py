"""The formulas of model levels. Each takes arrays of any library, or is compiled for numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _ocean_s_g1(s: Any, c: Any, eta: Any, depth: Any, depth_c: Any) -> Any:
    still = depth_c * s + (depth - depth_c) * c
    return still + eta * (np.float32(1) + still / depth)  # a plain 1 would widen compiled code


# By standard name, from CF's appendix D. Each form is known by the terms that it takes.
FORMULAS: dict[str, list[Callable[..., Any]]] = {
    "atmosphere_hybrid_sigma_pressure_coordinate": [
        lambda ap, b, ps: ap + b * ps,
        lambda a, b, ps, p0: a * p0 + b * ps,
    ],
    "atmosphere_sigma_coordinate": [
        lambda sigma, ps, ptop: ptop + sigma * (ps - ptop),
        lambda sigma, ps: sigma * ps,
    ],
    "atmosphere_ln_pressure_coordinate": [lambda p0, lev: p0 * np.exp(-lev)],
    "atmosphere_hybrid_height_coordinate": [lambda a, b, orog: a + b * orog],
    "ocean_sigma_coordinate": [lambda sigma, eta, depth: eta + sigma * (depth + eta)],
    "ocean_s_coordinate_g1": [_ocean_s_g1],
    "ocean_s_coordinate_g2": [
        lambda s, c, eta, depth, depth_c: (
            eta + (eta + depth) * (depth_c * s + depth * c) / (depth_c + depth)
        )
    ],
}
