import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpubatch.backends.registry import open_backend
from gpubatch.cluster.hardware import visible_gpus
from gpubatch.errors import JobRefusedError
from tests import standin
from tests.helpers import skip_without_tool
from tests.s3 import s3_server
from tests.standin.runtime import install

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

HAS_GPU = bool(visible_gpus())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """With no GPU, OpenCL runs the matrices of the kernels that it shares with CUDA.

    The stand-in takes only the quick tests among them, and only in the full suite.
    """
    params = {x: getattr(getattr(x, "callspec", None), "params", {}) for x in items}
    shared = [x for x in items if "cuda" in [str(params[x].get(k)) for k in ("approx", "gpu")]]
    if HAS_GPU or not shared:
        return
    dropped = {x for x in shared if x.get_closest_marker("slow")}
    for item in shared:
        item.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [x for x in items if x not in dropped]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def s3_options():
    pytest.importorskip("s3fs")
    with s3_server() as options:
        yield options


@pytest.fixture
def cupy_module():
    return pytest.importorskip("cupy", reason="CuPy is not installed")


@pytest.fixture
def standin_cupy(cupy_module, monkeypatch):
    """CuPy on the stand-in, even where there is a GPU."""
    install(monkeypatch.setattr)
    _forget_devices()
    yield cupy_module
    _forget_devices()


def _forget_devices():
    from gpubatch.api import eager
    from gpubatch.backends import cuda

    for cached in (cuda._built, open_backend):
        cached.cache_clear()
    eager._remembered.clear()


@pytest.fixture
def opencl():
    """The backend of the first OpenCL device."""
    try:
        return open_backend("opencl")
    except JobRefusedError as error:
        skip_without_tool(str(error))


@pytest.fixture
def cupy(request):
    """CuPy on the GPU, or on the stand-in where there is none."""
    return request.getfixturevalue("cupy_module" if HAS_GPU else "standin_cupy")


@pytest.fixture
def gpu_environment(cupy_module):
    """For a new process that must see a GPU."""
    return dict(os.environ) if HAS_GPU else standin.environment()


class OnDevice:
    """Calls an `approx` function on one device, taking and giving NumPy arrays."""

    def __init__(self, device):
        self.device, self.backend = device, open_backend(device)
        self.library = self.backend.library if device == "cuda" else np

    def put(self, array):
        return self.library.asarray(array)

    def take(self, array):
        assert isinstance(array, self.library.ndarray)
        return array if self.library is np else array.get()

    def __call__(self, values, *positions, **options):
        import gpubatch

        approx, given = getattr(gpubatch, f"approx{len(positions)}"), (values, *positions)
        return self.take(approx(*map(self.put, given), **options, device=self.device))


CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
OPENCL = pytest.param("opencl", marks=pytest.mark.opencl)


@pytest.fixture(params=[CUDA, OPENCL])
def gpu(request):
    """The name of each kind of GPU."""
    request.getfixturevalue("cupy" if request.param == "cuda" else "opencl")
    return request.param


@pytest.fixture(params=["cpu", CUDA, OPENCL])
def approx(request):
    if request.param != "cpu":
        request.getfixturevalue("cupy" if request.param == "cuda" else "opencl")
    return OnDevice(request.param)
