"""Run the GPU tests and timings, on CUDA and then on OpenCL, and write one report.

python benchmarks/gpu_check.py [--rehearse] [REPORT.md]
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from gpubatch.cluster.hardware import visible_gpus

ROOT = Path(__file__).resolve().parents[1]
SCOREBOARD = "-m benchmarks.scoreboard --device cuda"
# A test gets the mark in writing, or from the `approx` or `gpu` fixture.
MARKED = re.compile(r"mark\.gpu\b|def \w+\([^)]*\b(approx|gpu)\b")
# Each kind of kernel against the CPU's bits, and a whole job.
ON_OPENCL = (
    "tests/kernels/test_gpu_launches.py tests/execution/test_opencl.py -k 'cpus_bits or events'"
)
OPENCL_BENCH = "-m gpubatch bench --device=opencl --mode=both --max-ms=100 --positions=grid,own"
# One for each way to the GPU: NVRTC, a kernel, the command line and dask-cuda.
HANDFUL = (
    "(compiles_cleanly and pchip-f4 and sm_90) or a_worked_example or smoke_set"
    " or shipped_job or a_job_on_dask_cuda"
)
REHEARSAL = "**A rehearsal on a stand-in, not a GPU. Its times mean nothing.**"
REHEARSAL_LIMIT = 300  # for each step: only a hang should reach it


def gpu_modules() -> list[str]:
    """Some other modules import what a GPU image lacks. .ci/gpu-check fails if one is missed."""
    modules = sorted((ROOT / "tests").rglob("test_*.py"))
    return [str(x.relative_to(ROOT)) for x in modules if MARKED.search(x.read_text("utf-8"))]


def steps(rehearse: bool) -> list[tuple[str, int, str]]:
    """Each one's title, its share of the eight minutes, and Python's arguments."""
    pytest = f"-m pytest {shlex.join(gpu_modules())} -m gpu --quiet --tb=short"
    parallel, tiny = "--numprocesses=auto --maxprocesses=8", "--tiny --rounds 1"
    opencl = f"-m pytest {ON_OPENCL} -m opencl --quiet --tb=short {parallel}"
    # The last of each is added in a rehearsal, and overrides what is before it.
    table = [
        ("Devices", 20, "-m gpubatch doctor", ""),
        ("Tests", 150, f"{pytest} {parallel}", f"-k '{HANDFUL}'"),
        ("Kernels", 90, f"{SCOREBOARD} kernels", tiny),
        ("Images", 40, f"{SCOREBOARD} images", tiny),
        # One job only: each run on a GPU starts new worker processes.
        ("A whole job", 90, f"{SCOREBOARD} jobs --only regrid --rounds 2", tiny),
        ("Its stages", 30, "benchmarks/whole_job.py --device cuda --fields 256", "--tiny"),
        ("Tests on OpenCL", 40, opencl, "-k 'cpus_bits and regrid'"),
        ("Kernels on OpenCL", 20, f"{OPENCL_BENCH} 8x721x1440:500x1000 8x9:7", "--match=' 8x9:7'"),
    ]
    if not rehearse:
        return [(title, limit, arguments) for title, limit, arguments, _ in table]
    table.insert(1, ("Collecting every GPU test", 0, pytest, "--collect-only"))
    return [(title, REHEARSAL_LIMIT, f"{arguments} {more}") for title, _, arguments, more in table]


def run_step(arguments: str, limit: int) -> tuple[str, str]:
    """The verdict, and what was printed."""
    with subprocess.Popen(
        [sys.executable, "-u", *shlex.split(arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as step:
        try:
            printed, _ = step.communicate(timeout=limit)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(step.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return f"stopped after {limit} s", step.communicate()[0]
    return "failed" if step.returncode else "passed", printed


def main(report: Path, rehearse: bool) -> int:
    if not visible_gpus():
        sys.exit("gpu-check needs a GPU, and nvidia-smi shows none. `make test` needs none.")
    if not rehearse and not list(Path("/etc/OpenCL/vendors").glob("*.icd")):
        # Containers get NVIDIA's OpenCL driver, but not the file that registers it.
        os.environ.setdefault("OCL_ICD_VENDORS", "libnvidia-opencl.so.1")
    sections, failures = [f"# GPU check\n\n{subprocess.getoutput('nvidia-smi -L')}\n"], 0
    if rehearse:
        print(REHEARSAL, flush=True)
        sections.insert(0, f"{REHEARSAL}\n")
    for title, limit, arguments in steps(rehearse):
        began = time.monotonic()
        verdict, printed = run_step(arguments, limit)
        heading = f"{title}: {verdict} ({time.monotonic() - began:.0f} s)"
        print(heading, flush=True)
        sections.append(f"## {heading}\n\n```\n$ python {arguments}\n{printed}```\n")
        report.write_text("\n".join(sections))
        failures += verdict != "passed"
    print(f"Report: {report}")
    return 1 if failures else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default="gpu-report.md")
    parser.add_argument("--rehearse", action="store_true", help="tiny, for the stand-in")
    sys.exit(main(**vars(parser.parse_args())))
