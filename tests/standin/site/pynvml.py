"""As much of NVML as Dask and dask-cuda ask for. A device's handle is its number."""

import os
from types import SimpleNamespace


class NVMLError(Exception):
    pass


_COUNT = int(os.environ["STANDIN_GPUS"])
_MEMORY = 16 * 2**30
_ANSWERS = {
    "nvmlInit": lambda: None,
    "nvmlDeviceGetCount": lambda: _COUNT,
    "nvmlDeviceGetHandleByIndex": lambda number: range(_COUNT)[int(number)],
    "nvmlDeviceGetIndex": lambda handle: handle,
    "nvmlDeviceGetUUID": lambda handle: f"GPU-standin-{handle}",
    "nvmlDeviceGetName": lambda handle: "Stand-in",
    "nvmlDeviceGetMigMode": lambda handle: (0, 0),
    "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=_MEMORY, free=_MEMORY, used=0),
    "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=0, memory=0),
    "nvmlDeviceGetComputeRunningProcesses": lambda handle: [],
    "nvmlDeviceGetCpuAffinity": lambda handle, words: [
        sum(1 << core % 64 for core in os.sched_getaffinity(0) if core // 64 == word)
        for word in range(words)
    ],
    "NVML_DEVICE_MIG_DISABLE": 0,
    "NVML_DEVICE_MIG_ENABLE": 1,
}


def __getattr__(name):
    if name.startswith("NVMLError_"):
        return _ANSWERS.setdefault(name, type(name, (NVMLError,), {}))
    if name in _ANSWERS:
        return _ANSWERS[name]
    raise AttributeError(name)
