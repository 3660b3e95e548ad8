"""Replaces the parts of CuPy that need a device."""

import numpy as np

from tests.standin import arrays, kernels, streams


def install(assign):
    """`assign` is `setattr`, or pytest's undoable version of it."""
    import cupy
    import cupyx.scipy.ndimage
    import scipy.ndimage

    replacements = {
        cupy: {
            "ndarray": arrays.DeviceArray,
            "empty": arrays.empty,
            "asarray": arrays.asarray,
            "may_share_memory": arrays.may_share_memory,
            "RawKernel": kernels.RawKernel,
            "asnumpy": arrays.DeviceArray.get,
            **{x: arrays.on_device(getattr(np, x)) for x in ("stack", "take_along_axis")},
        },
        cupyx.scipy.ndimage: {
            x: arrays.on_device(getattr(scipy.ndimage, x))
            for x in ("map_coordinates", "affine_transform")
        },
        cupy.cuda: {
            "Stream": streams.Stream,
            "Event": streams.Event,
            "get_current_stream": streams.get_current_stream,
            "get_elapsed_time": streams.get_elapsed_time,
            "get_device_id": streams.get_device_id,
            "Device": streams.Device,
            "PinnedMemory": arrays.PinnedMemory,
            "PinnedMemoryPointer": lambda memory, offset: memory,
        },
        cupy.cuda.runtime: {
            "getDeviceProperties": lambda device: {"name": b"Stand-in"},
            "memGetInfo": lambda: (2**34, 2**34),
            "deviceSynchronize": streams.NULL.synchronize,
        },
    }
    for module, names in replacements.items():
        for name, replacement in names.items():
            assign(module, name, replacement)
