import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

CALL = """
import sys, gpubatch
result = gpubatch.approx1([0.0, 8.0], [0.25])[0]
print("compiler loaded" if "numba.np.arraymath" in sys.modules else "", result)
"""


def test_compiled_code_is_reused_until_any_formula_changes(tmp_path):
    package = tmp_path / "gpubatch"
    shutil.copytree(ROOT / "gpubatch", package, ignore=shutil.ignore_patterns("__pycache__"))
    environment = {
        **os.environ,
        "NUMBA_DEBUG_CACHE": "1",
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
    }

    def call():
        return subprocess.check_output(
            [sys.executable, "-c", CALL], cwd=tmp_path, env=environment, text=True
        )

    first = call()
    assert "data saved" in first
    assert "compiler loaded" in first
    again = call()
    assert "data saved" not in again
    assert "compiler loaded" not in again
    assert again.endswith("2.0\n")

    for outside in ("operators/stencil.py", "reference/taps.py", "backends/cpu/schedule.py"):
        (package / outside).write_text((package / outside).read_text() + "# changed\n")
    assert "data saved" not in call()

    formulas = package / "formulas" / "blend.py"
    formulas.write_text(formulas.read_text().replace("* a + t * b", "* a - t * b"))
    assert call().endswith("-2.0\n")
