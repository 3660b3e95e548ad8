"""Shows that a backend works, by running a small kernel on it the way a slab is run."""

import numpy as np

from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import arrange
from gpubatch.backends.backend import Backend
from gpubatch.backends.program import Call
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Treatment
from gpubatch.operators.axis_table import AxisSpec, Rules
from gpubatch.operators.kinds import operator_for


def self_test(backend: Backend) -> None:
    """Raises whatever the device does, or RuntimeError if it computes the wrong answer."""
    dtype, context = np.dtype(np.float32), backend.new_context()
    values, positions, out = (context.host.take(use, (3,), dtype) for use in range(3))
    values[:], positions[:], out[:] = (2, 4, 8), (1.5, 0.25, 7), 0
    layout, axis = arrange((3,), ((3,),), (0,)), AxisSpec("x", 3, None, dtype, Rules(off_grid=-1))
    operator = operator_for(layout, [axis], METHODS["linear"], Encoding(dtype), Treatment())
    kernel = backend.compile(operator.program)
    backend.wait()
    context.run(kernel, Call(values, [positions], out))
    if out.tolist() != [6, 2.5, -1]:
        raise RuntimeError(f"a test kernel gave {out.tolist()} in place of [6.0, 2.5, -1.0]")
