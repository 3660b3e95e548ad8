"""Which cases a command line asks for, and their results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpubatch.bench.batches import SMOKE, read_batch
from gpubatch.bench.cases import Case, expand
from gpubatch.bench.harness import Result, Settings, run_case
from gpubatch.errors import JobRefusedError


def select_cases(
    problems: Sequence[str], batches: Sequence[Path], options: Mapping[str, str], match: str | None
) -> list[Case]:
    cases = [case for problem in problems for case in expand(problem, options)]
    for batch in batches or ([] if problems else [SMOKE]):
        cases += read_batch(batch, options)
    wanted = _pattern("--match", match or "")
    if not (chosen := [case for case in dict.fromkeys(cases) if wanted.search(str(case))]):
        raise JobRefusedError(f"no case matches '{match}'" if cases else "there are no cases")
    return chosen


def run_cases(cases: Sequence[Case], settings: Settings, skip: str | None) -> Iterator[Result]:
    unwanted = _pattern("--skip", skip) if skip else None
    return (
        Result(case, "skipped", "--skip")
        if unwanted and unwanted.search(str(case))
        else run_case(case, settings)
        for case in cases
    )


def _pattern(option: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise JobRefusedError(f"{option}: '{text}' is not a regular expression: {error}") from None
