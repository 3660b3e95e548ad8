"""A finished or submitted run, for people."""

from typing import Any

from rich import box
from rich.table import Table

from gpubatch.cli.outcome import console
from gpubatch.timing.stopwatch import STAGES
from gpubatch.timing.wording import duration, findings, rate


def print_summary(summary: dict[str, Any]) -> None:
    out = console()
    lines = [f"Wrote {summary['output']} on {summary['device']} in {duration(summary['seconds'])}"]
    for name, variable in summary["variables"].items():
        sizes = zip(variable["dims"], variable["shape"], strict=True)
        shape = ", ".join(f"{dim}: {size}" for dim, size in sizes)
        lines.append(f"  {name} ({shape}), {variable['dtype']}, {variable['method']}")
    lines += [f"  left out {name}: {reason}" for name, reason in summary["left_out"].items()]
    for direction, copies in summary["all_workers"]["copies"].items():
        if copies["count"]:
            lines.append(f"Copies {direction.replace('_', ' ')}: {rate(copies['bandwidth'])}.")
    out.print("\n".join([*lines, *findings(summary), "Mean time of a block:"]), soft_wrap=True)

    table = Table("worker", "device", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("blocks", *STAGES):
        table.add_column(heading, justify="right")
    for name, worker in summary["workers"].items():
        means = [duration(worker[stage]["mean"]) for stage in STAGES]
        table.add_row(name, worker["device"], str(worker["write"]["count"]), *means)
    out.print(table)


def print_submission(submitted: dict[str, Any]) -> None:
    if "scripts" in submitted:
        print("\n".join(f"# The {role}'s script\n{x}" for role, x in submitted["scripts"].items()))
        return
    print(
        f"Submitted job {submitted['job_id']}\n"
        f"Log: {submitted['log']}\n"
        f"Once it runs, open {submitted['dashboard']} through this tunnel:\n"
        f"  {submitted['tunnel']}\n"
        f"NODE is in the log, and `{submitted['find_node']}` shows it."
    )
