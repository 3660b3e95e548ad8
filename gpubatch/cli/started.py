"""What `init` wrote, for people."""

import shlex
from typing import Any

from gpubatch.timing.wording import size


def print_started(started: dict[str, Any]) -> None:
    job = shlex.quote(started["job"])
    written = size(sum(x["output_bytes"] for x in started["variables"].values()))
    lines = [
        f"Wrote {job}. {started['purpose']}",
        f"Its output is {written} before compression, in {started['output']}",
        *started["notes"],
        "Set `to` to the positions that you want, then:",
        f"  gpubatch plan {job}",
        f"  gpubatch run {job}",
    ]
    print("\n".join(lines))
