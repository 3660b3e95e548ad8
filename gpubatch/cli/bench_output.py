"""The harness's results as a table, CSV or JSON."""

import csv
import sys
from collections.abc import Iterable
from typing import Any

from gpubatch.bench.harness import VERDICTS, Result, Settings
from gpubatch.bench.peers import PEER_NAMES
from gpubatch.cli.outcome import print_json
from gpubatch.timing.wording import duration

_TIMES = ("count", "min", "mean", "max")
_COLUMNS = ("verdict", "reason", "wrong", "total", *_TIMES, "outputs_per_second", "copy_share")
_FIGURES = "{:>10}{:>10}{:>10}{:>7}{:>9}{:>8}  "


def print_results(
    results: Iterable[Result], settings: Settings, form: str, verbosity: int
) -> dict[str, int]:
    """Print each result as it comes, and return how many had each verdict."""
    totals, records = dict.fromkeys(VERDICTS, 0), []
    peers = [f"{name}_{key}" for name in PEER_NAMES for key in ("ratio", "same")]
    columns = [*_COLUMNS, *(peers if settings.peers else ()), "reproduce"]
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    if form == "csv":
        writer.writeheader()
    elif form == "table" and settings.times and verbosity:
        print(f"{'':14}{_FIGURES.format('min', 'mean', 'max', 'rounds', 'M out/s', 'of copy')}case")

    for result in results:
        totals[result.verdict] += 1
        records.append(record := _record(result))
        if form == "csv":
            flat = {
                f"{name}_{k}": v for name, peer in result.peers.items() for k, v in peer.items()
            }
            writer.writerow(record | flat)
        elif form == "table" and (verbosity or result.verdict not in ("passed", "skipped")):
            print("\n".join(_lines(result, record, settings, verbosity)), flush=True)

    if form == "json":
        print_json({"cases": records, "totals": totals})
    counts = ", ".join(f"{count} {verdict}" for verdict, count in totals.items())
    print(f"{len(records)} cases: {counts}", file=sys.stdout if form == "table" else sys.stderr)
    return totals


def _record(result: Result) -> dict[str, Any]:
    timed = " --mode=both" if result.times else ""
    return {
        "verdict": result.verdict,
        "reason": result.reason,
        **{key: getattr(result.check, key, None) for key in ("wrong", "total")},
        **{key: getattr(result.times, key, None) for key in _TIMES},
        "outputs_per_second": result.outputs_per_second,
        "copy_share": result.copy_share,
        "peers": result.peers,
        "reproduce": f"gpubatch bench{timed} {result.case}",
    }


def _lines(result: Result, record: dict[str, Any], settings: Settings, verbosity: int) -> list[str]:
    figures = [""] * 6
    if result.times and result.outputs_per_second and result.copy_share:
        figures = [duration(record[key]) for key in ("min", "mean", "max")]
        rate, share = f"{result.outputs_per_second / 1e6:,.0f}", f"{result.copy_share:.0%}"
        figures += [record["count"], rate, share]
    reason = f"  # {result.reason}" if result.reason else ""
    timing = _FIGURES.format(*figures) if settings.times else ""
    details = [_describe_peer(name, peer) for name, peer in result.peers.items()]
    if verbosity > 1 and result.check:
        details += [f"{result.check.total} checked, {result.check.filled} of them fill"]
        details += result.check.examples
    first = f"{result.verdict:14}{timing}{record['reproduce']}{reason}"
    return [first, *(f"{'':16}{detail}" for detail in details)]


def _describe_peer(name: str, peer: dict[str, Any]) -> str:
    if "error" in peer:
        return f"{name} could not run it: {peer['error']}"
    same = "same result" if peer["same"] else "DIFFERENT result"
    return f"{peer['ratio']:.2f}x as fast as {name} ({duration(peer['min'])}, {same})"
