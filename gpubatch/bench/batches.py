"""Batch files: lines of options and problems, which may include other files."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpubatch.bench.cases import OPTIONS, Case, expand
from gpubatch.errors import JobRefusedError, suggest

SMOKE = Path(__file__).with_name("smoke.txt")


def read_batch(
    path: Path,
    overrides: Mapping[str, str],
    inherited: Mapping[str, str] | None = None,
    including: tuple[Path, ...] = (),
) -> Iterator[Case]:
    """`overrides` come from the command line, and outrank what any file says."""
    if path.resolve() in including:
        raise JobRefusedError(f"{path} includes itself")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise JobRefusedError(f"cannot read the batch file {path} as UTF-8 text: {error}") from None

    standing = dict(inherited or {})
    for number, line in enumerate(lines, 1):
        try:
            options, batches, problems = _parse_line(line)
            if not batches and not problems:
                standing |= options
            for batch in batches:
                trail = (*including, path.resolve())
                yield from read_batch(path.parent / batch, overrides, standing | options, trail)
            for problem in problems:
                yield from expand(problem, {**standing, **options, **overrides})
        except ValueError as error:
            raise JobRefusedError(f"{path}, line {number}: {error}") from None


def _parse_line(line: str) -> tuple[dict[str, str], list[str], list[str]]:
    options, batches, problems = {}, [], []
    words = iter(shlex.split(line, comments=True))
    for word in words:
        if not word.startswith("--"):
            problems.append(word)
            continue
        flag, equals, value = word.partition("=")
        name, value = flag[2:].replace("-", "_"), value if equals else next(words, "")
        while value.endswith(",") and (more := next(words, "")):
            value += more
        if name == "batch":
            batches.append(value)
        elif name in OPTIONS:
            options[name] = value
        else:
            known = [f"--{option.replace('_', '-')}" for option in (*OPTIONS, "batch")]
            raise ValueError(f"{flag} is not an option of a case. {suggest(flag, known)}")
    return options, batches, problems
