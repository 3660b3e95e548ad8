"""Replaces the parts of CuPy that need a device. Its transpiler stays the real one."""

from tests.standin import arrays, kernels, streams


def install(assign):
    """`assign` is `setattr`, or pytest's undoable version of it."""
    import cupy

    # These take CuPy's own array type as they load.
    import cupyx.jit

    replacements = {
        cupy: {
            "ndarray": arrays.DeviceArray,
            "empty": arrays.empty,
            "asarray": arrays.asarray,
            "may_share_memory": arrays.may_share_memory,
            "RawKernel": kernels.RawKernel,
        },
        cupyx: {"empty_pinned": arrays.empty_pinned},
        cupy.cuda: {
            "Stream": streams.Stream,
            "Event": streams.Event,
            "get_current_stream": streams.get_current_stream,
            "get_elapsed_time": streams.get_elapsed_time,
            "get_device_id": lambda: kernels.Device.current,
            "Device": kernels.Device,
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
