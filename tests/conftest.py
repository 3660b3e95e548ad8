import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpubatch.cluster.hardware import visible_gpus
from tests import standin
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
    from gpubatch.backends.cuda import cuda_backend

    install(monkeypatch.setattr)
    cuda_backend._compiled.cache_clear()
    yield cupy_module
    cuda_backend._compiled.cache_clear()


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

    def __init__(self, library):
        self.library = library

    def put(self, array):
        return self.library.asarray(array)

    def take(self, array):
        assert isinstance(array, self.library.ndarray)
        return array if self.library is np else array.get()

    def __call__(self, values, *positions, **options):
        import gpubatch

        approx = getattr(gpubatch, f"approx{len(positions)}")
        return self.take(approx(self.put(values), *map(self.put, positions), **options))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def approx(request):
    return OnDevice(np if request.param == "cpu" else request.getfixturevalue("cupy"))
