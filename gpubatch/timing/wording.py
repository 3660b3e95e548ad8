"""Figures in words, the same in the terminal, the dashboard and the report."""

import math
from typing import Any

_UNITS = ((1e-3, "us", 1e-6), (1, "ms", 1e-3), (120, "s", 1), (7200, "min", 60))
_CAUSES = {
    "off_grid": "off the grid",
    "missing_input": "from missing input",
    "bad_column": "in bad columns",
}


def duration(seconds: float) -> str:
    for limit, unit, size in _UNITS:
        if seconds < limit:
            return f"{seconds / size:.1f} {unit}" if seconds else "0"
    return f"{seconds / 3600:.1f} h"


def size(nbytes: float) -> str:
    power = min(4, (len(str(int(nbytes))) - 1) // 3)
    return f"{nbytes / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{int(nbytes)} B"


def rate(bytes_per_second: float) -> str:
    return f"{size(bytes_per_second)}/s"


def figure(value: complex) -> str:
    return "none" if value != value else f"{value if value.imag else value.real:.6g}"


def run_line(summary: dict[str, Any]) -> str:
    """What this run did, and what it found done."""
    if summary["already_finished"]:
        return "The output was already finished, so this run computed nothing."
    unit = "chunks" if summary["updated"] else "blocks"
    total, computed, reused = (summary[unit][x] for x in ("total", "computed", "reused"))
    how = f" on {summary['device']}" * bool(computed) + f" in {duration(summary['seconds'])}"
    line = f"This run computed {computed:,} of {total:,} {unit}{how}."
    if summary["updated"]:
        return f"{line} It was an update, and kept the other {reused:,}."
    return line + f" It was resumed: {reused:,} were done before." * bool(reused)


def findings(timings: dict[str, Any]) -> list[str]:
    """Sentences on what bounds a job, from `JobStats.as_dict` or a run's summary."""
    lines = []
    if bound := timings["bound_by"]:
        stage = bound["stage"].replace("_", " ")
        lines.append(f"Bound by {stage}: {bound['share']:.0%} of the workers' time.")
    if compiling := timings["all_workers"]["compile"]["max"]:
        lines.append(f"Compiling or loading kernels took up to {duration(compiling)}, not counted.")
    for name, slowdown in timings["stragglers"].items():
        lines.append(f"Worker {name} is straggling: {slowdown:.1f}x as slow as the others.")
    lost = [name for name, worker in timings["workers"].items() if not worker["alive"]]
    return lines + [f"Worker {name} was lost." for name in lost]


def missing_lines(summary: dict[str, Any]) -> list[str]:
    """A line for each variable on how many outputs have no value, and why."""
    lines = []
    for name, counts in summary["missing"].items():
        if parts := [f"{counts[key]:,} {words}" for key, words in _CAUSES.items() if counts[key]]:
            total = math.prod(summary["variables"][name]["shape"])
            lines.append(f"Missing in {name}, of {total:,}: {', '.join(parts)}.")
    return lines or ["No output is missing."]
