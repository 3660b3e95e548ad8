"""The least that a process like `gpubatch run` must do. It imports nothing of gpubatch."""

import numba  # noqa: F401
import xarray  # noqa: F401
from distributed import LocalCluster
from distributed.comm import inproc

if __name__ == "__main__":
    # Left alone, `inproc` looks up an outward address, and HTTP servers bind to every interface.
    inproc.global_manager._ip = "127.0.0.1"
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(n_workers=1, processes=False, protocol="inproc://", **addresses):
        pass
