import subprocess
import sys

import pytest

from tests.helpers import ROOT, load

pytestmark = pytest.mark.slow


def test_a1b_regrid_matches_xarray(tmp_path):
    script = ROOT / "workflows/regrid_a1b.py"
    printed = subprocess.check_output([sys.executable, script, tmp_path], text=True)
    assert float(printed.split()[-2]) < 1e-4
    result = load(tmp_path / "a1b_regridded.zarr")
    assert result.air_temperature.shape == (240, 91, 181)
    assert result.air_temperature.notnull().all()
    assert result.time.dt.calendar == "360_day"
    assert {"time_bnds", "latitude_longitude", "height"} <= set(result.variables)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("levels_to_altitudes", "difference from xgcm"),
        ("ocean_across_the_seam", "lost: 0"),
        ("ocean_model", "on the model's own grid"),
        ("regional_winds", "difference from the westerly"),
        ("levels_and_a_grid", "the same values as two jobs"),
        ("resample_mri", "difference from SciPy"),
        ("warp_images", "difference from OpenCV"),
        ("sample_stations", "difference from xarray.interp"),
        ("deskew_light_sheet", "difference from SciPy"),
        ("correct_drift", "difference from the still scene"),
        ("align_signals", "difference from the exact signal"),
        ("radar_pulses", "difference from the exact echoes"),
    ],
)
def test_workflows_pass_their_own_checks(tmp_path, name, says):
    script = ROOT / "workflows" / f"{name}.py"
    assert says in subprocess.check_output([sys.executable, script, tmp_path], text=True)
