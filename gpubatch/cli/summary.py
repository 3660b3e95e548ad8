"""What each command found or did, for people."""

import shlex
from functools import partial
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from gpubatch.timing.stopwatch import STAGES
from gpubatch.timing.wording import duration, findings, missing_lines, rate, size

# Text is printed as it is: names from users' data may look like markup.
console = partial(Console, markup=False, emoji=False, highlight=False)


def print_created(created: dict[str, Any]) -> None:
    job = shlex.quote(created["job"])
    written = size(sum(x["output_bytes"] for x in created["variables"].values()))
    lines = [
        f"Wrote {job}. {created['purpose']}",
        f"Its output is {written} before compression, in {created['output']}",
        *created["notes"],
        "Set `to` to the positions that you want, then:",
        f"  gpubatch plan {job}",
        f"  gpubatch run {job}",
    ]
    print("\n".join(lines))


def print_summary(summary: dict[str, Any]) -> None:
    out, blocks = console(), summary["blocks"]
    if summary["already_finished"]:
        lines = [f"{summary['output']} is already finished, and every chunk is intact."]
        out.print("\n".join([*lines, *_notes(summary), *missing_lines(summary)]), soft_wrap=True)
        return
    lines = [f"Wrote {summary['output']} on {summary['device']} in {duration(summary['seconds'])}"]
    lines += [_heading(name, x) for name, x in summary["variables"].items()]
    lines += [*_notes(summary), *missing_lines(summary)]
    if summary["updated"]:
        lines.append(
            "Updated: {computed:,} of {total:,} chunks were computed.".format(**summary["chunks"])
        )
    elif blocks["reused"]:
        lines.append(f"Resumed: {blocks['reused']:,} of {blocks['total']:,} blocks were done.")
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


def print_plan(plan: dict[str, Any]) -> None:
    lines = [f"Would write {plan['output']}"]
    for name, x in plan["variables"].items():
        cuts = [
            f"{key} {' x '.join(map(str, x[key]))}"
            for key in ("chunks", "shards", "block")
            if x[key]
        ]
        moved = f"{size(x['input_bytes'])} to {size(x['output_bytes'])}"
        lines += [_heading(name, x), f"    {'; '.join([moved, *cuts])}"]
    cluster = f"{plan['workers']} x {plan['threads']} threads"
    memory, off_grid, count = plan["memory"], plan["off_grid"], plan["blocks"]["total"]
    lines += [
        *_notes(plan),
        f"{count:,} block{'s' * (count != 1)} on {plan['device']}: {cluster}",
        *_reads(plan["reads"]),
        f"Memory of a worker: up to {size(memory['projected'])}, of {size(memory['limit'])}",
        f"Off the grid: {off_grid['share']:.1%} of positions{' sampled' * off_grid['sampled']}",
    ]
    print("\n".join(lines))


def _reads(reads: dict[str, Any]) -> list[str]:
    times = reads["bytes"] / max(1, reads["input_bytes"])
    lines = [f"Reads about {size(reads['bytes'])}, decoded: {times:.1f} times the input"]
    if reads["cached"]:
        lines.append(f"  kept in each worker's memory: {', '.join(reads['cached'])}")
    if reads["staged"]:
        names, nbytes = ", ".join(reads["staged"]), size(reads["staged_bytes"])
        lines.append(f"  rechunked first, into a temporary copy of {nbytes}: {names}")
    return lines


def _heading(name: str, variable: dict[str, Any]) -> str:
    sizes = zip(variable["dims"], variable["shape"], strict=True)
    shape = ", ".join(f"{dim}: {count}" for dim, count in sizes)
    return f"  {name} ({shape}), {variable['dtype']}, {variable['method']}"


def _notes(summary: dict[str, Any]) -> list[str]:
    left_out = [f"left out {name}: {reason}" for name, reason in summary["left_out"].items()]
    return [f"  {line}" for line in (*summary["conclusions"], *left_out)]


def print_verdict(verdict: dict[str, Any]) -> None:
    if verdict["ok"]:
        print(
            f"{verdict['output']} is whole: {verdict['objects']:,} objects match their checksums, "
            f"and {verdict['values']:,} values match the reference."
        )
    else:
        problems = (f"  {problem}" for problem in verdict["problems"])
        print(f"{verdict['output']} fails:", *problems, verdict["remedy"], sep="\n")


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
