"""Race gpubatch against the alternatives, and print Markdown tables.

The exit status is 1 if any results differ or any row fails. Times never affect it.
"""

import argparse
import importlib
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubatch.cluster.hardware import visible_gpus

from .settings import Settings
from .tables import Row, print_rows

PARTS = {
    "cpu": (
        "jobs",
        "startup",
        "kernels",
        "wide",
        "grids",
        "formats",
        "images",
        "crossed",
        "durability",
    ),
    "cuda": ("jobs", "kernels", "images"),
}


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scoreboard", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS['cpu'])}; all by default")
    add("--only", type=re.compile, default="", metavar="REGEX", help="rows with it in their name")
    add("--gigabytes", type=float, default=3, help="of each job's input, positions included")
    add("--tiny", action="store_true", help="check that it all runs; the times mean nothing")
    add("--rounds", type=int, default=3, help="the best one counts")
    add("--folder", type=Path, help="where inputs are kept for next time; temporary by default")
    add("--device", choices=PARTS, default="cpu")
    add("--no-usual", dest="usual", action="store_false", help="leave out the slow usual tool")
    add("--no-gpu-peers", dest="gpu_peers", action="store_false", help="they need real CUDA")
    add("--xesmf", type=Path, metavar="PYTHON", help="one that has it, from conda-forge")
    arguments = parser.parse_intermixed_args(words)
    known = PARTS[arguments.device]
    arguments.parts = arguments.parts or known
    if not set(arguments.parts) <= set(known):
        parser.error(f"the parts for {arguments.device} are {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.device == "cuda" and not visible_gpus():
        parser.error("--device cuda needs a GPU, and nvidia-smi shows none")
    return arguments


def rows(parts: Sequence[str], settings: Settings) -> Iterator[Row]:
    for part in parts:
        # Only when asked for: a GPU image need not have what the other parts import.
        yield from importlib.import_module(f".{part}", __package__).rows(settings)


def main(words: Sequence[str] | None = None) -> int:
    options = vars(parse(words))
    parts, folder = options.pop("parts"), options.pop("folder")
    with tempfile.TemporaryDirectory() as temporary:
        settings = Settings(folder=(folder or Path(temporary)).resolve(), **options)
        settings.folder.mkdir(parents=True, exist_ok=True)
        return 0 if print_rows(rows(parts, settings)) else 1


if __name__ == "__main__":
    sys.exit(main())
