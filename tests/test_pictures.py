import tracemalloc

import zarr

from gpubatch.cf.variable import Dataset, Variable
from gpubatch.jobs.report.pictures import compare


def test_a_picture_of_a_long_axis_takes_no_memory_for_its_length():
    def line_of(value):
        data = zarr.full(2 * 10**7, value, chunks=500_000, dtype="f4")
        return Dataset({name: Variable(name, ("x",), data) for name in "xv"})

    tracemalloc.start()
    comparison = compare("v", [], line_of(1), line_of(2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "from 1 to 2" in comparison.scale
    assert peak < 2 * 10**7
