"""A finished run, for people."""

from typing import Any

from rich import box
from rich.table import Table

from gpubatch.cli.outcome import console
from gpubatch.timing.stopwatch import STAGES


def print_summary(summary: dict[str, Any]) -> None:
    out = console()
    lines = [f"Wrote {summary['output']} on {summary['device']} in {summary['seconds']:.1f} s"]
    for name, variable in summary["variables"].items():
        sizes = zip(variable["dims"], variable["shape"], strict=True)
        shape = ", ".join(f"{dim}: {size}" for dim, size in sizes)
        lines.append(f"  {name} ({shape}), {variable['dtype']}, {variable['method']}")
    lines += [f"  left out {name}: {reason}" for name, reason in summary["left_out"].items()]
    out.print("\n".join(lines), soft_wrap=True)

    table = Table("worker", "device", title="Mean time of a block", box=box.SIMPLE_HEAD)
    for heading in ("blocks", *STAGES):
        table.add_column(heading, justify="right")
    for name, worker in summary["workers"].items():
        means = [f"{1000 * worker[stage]['mean']:.1f} ms" for stage in STAGES]
        table.add_row(name, worker["device"], str(worker["write"]["count"]), *means)
    out.print(table)
