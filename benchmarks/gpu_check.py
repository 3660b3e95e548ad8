"""Run the GPU tests, a whole job on dask-cuda and the GPU timings, and write one report.

python benchmarks/gpu_check.py [REPORT.md]
"""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from gpubatch.cluster.hardware import visible_gpus

ROOT = Path(__file__).resolve().parents[1]
SCOREBOARD = "-m benchmarks.scoreboard --device cuda"
# Each step's title, its share of the eight minutes, and Python's arguments.
STEPS = [
    ("Devices", 20, "-m gpubatch doctor"),
    ("Tests", 200, "-m pytest -m gpu --quiet --tb=short --numprocesses=auto --maxprocesses=8"),
    ("Kernels", 90, f"{SCOREBOARD} kernels"),
    # One job only: each run on a GPU starts new worker processes.
    ("A whole job", 120, f"{SCOREBOARD} jobs --only regrid --rounds 2"),
    ("Its stages", 50, "benchmarks/whole_job.py --device cuda --fields 256"),
]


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


def main(report: Path) -> int:
    if not visible_gpus():
        sys.exit("gpu-check needs a GPU, and nvidia-smi shows none. `make test` needs none.")
    sections, failures = [f"# GPU check\n\n{subprocess.getoutput('nvidia-smi -L')}\n"], 0
    for title, limit, arguments in STEPS:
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
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "gpu-report.md")))
