"""A GPU for machines that have none: the real CUDA code runs on it unchanged."""

import os
from pathlib import Path

_HERE = Path(__file__).parent


def environment(gpus=1, **extra):
    """Variables under which a new process, and those it starts, see stand-in GPUs."""
    paths = [_HERE / "site", _HERE.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        **{key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"},
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PATH": os.pathsep.join([str(_HERE / "bin"), os.environ["PATH"]]),
        "STANDIN_GPUS": str(gpus),
        "DASK_CUDA_TEST_SINGLE_GPU": "1",
        **extra,
    }
