"""Writes a first job file, once it is known to plan, and its schema beside it."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpubatch.cf.masking import with_marker
from gpubatch.cluster.session import expected_resources
from gpubatch.config.grid_text import target_named
from gpubatch.config.json_schema import job_schema
from gpubatch.config.loading import load_job, validate
from gpubatch.config.schema import Input
from gpubatch.config.values import SAMPLE_PREFIX, is_url, public
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.jobs.init.proposals import data_variables, propose
from gpubatch.jobs.init.template import SCHEMA_FILE, job_text
from gpubatch.jobs.init.text import flow, plain
from gpubatch.jobs.planning import describe_plan

# Any other storage option may be a credential.
_PUBLIC_OPTIONS = ("anon", "endpoint_url", "profile", "requester_pays")


def create_job(
    path: str,
    job_file: Path,
    options: Sequence[str] = (),
    group: str | None = None,
    grid: str | None = None,
) -> dict[str, Any]:
    """Write a job file for an input. `options` are storage options such as `anon=true`."""
    if os.path.lexists(job_file):
        raise JobRefusedError(f"{job_file} exists, and is never replaced. Name another with --job.")
    given, folder = _given(path, options, group), job_file.parent.resolve()
    source = (inputs := JobInputs()).open(given, "INPUT")
    keys, notes = _shown(given, folder)
    keys |= {"group": group} if group else {}
    if any(x.zero_is_ambiguous for x in source.variables.values()):
        source, keys["missing_value"] = with_marker(source, "none", set()), "none"
        notes.append("0 is taken as data. If it means missing here, set input.missing_value to 0.")
    proposals, problems = propose(source, target_named(grid) if grid else None, inputs.open)
    notes += [f"Not offered: {flow(problem)}" for problem in problems]
    if proposals[0].variables:
        keys["variables"] = proposals[0].variables
    output = _free_output(public(given.path), folder)

    job = load_job(
        {
            "input": keys | given.model_dump(exclude_unset=True),
            "output": {"path": folder / output},
            **plain(proposals[0].keys),
        }
    )
    plan = describe_plan(job, expected_resources(job))

    for key, file in (target := proposals[0].keys.get("grid", {}).get("to", {})).items():
        if key in ("like", "points") and isinstance(file, str):
            target[key] = _shown(_given(file, (), None), folder)[0]["path"]
    _write_new(job_file, job_text(keys, output, data_variables(source), proposals, notes))
    schema_file, schema = job_file.with_name(SCHEMA_FILE), json.dumps(job_schema(), indent=2) + "\n"
    if not os.path.lexists(schema_file):
        _write_new(schema_file, schema)
    elif not schema_file.is_file() or schema_file.read_bytes() != schema.encode():
        notes.append(f"{schema_file} was left as it is; `gpubatch schema` prints the current one.")
    return {
        "job": str(job_file),
        "schema": str(schema_file),
        "purpose": proposals[0].purpose,
        "axes": list(proposals[0].keys.get("axes", ())),
        "grid": plain(proposals[0].keys.get("grid", {})),
        "output": plan["output"],
        "variables": plan["variables"],
        "notes": notes,
    }


def _given(path: str, options: Sequence[str], group: str | None) -> Input:
    if not all("=" in option for option in options):
        raise JobRefusedError("--storage-option: expected KEY=VALUE, as in anon=true")
    keys = {"path": path, "group": group, "storage_options": dict(x.split("=", 1) for x in options)}
    return validate(Input, keys, "INPUT", Path.cwd())


def _shown(given: Input, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The input's keys as the file has them, and a note of anything withheld."""
    if given.path.startswith(SAMPLE_PREFIX):
        return {"path": given.path}, []
    if not is_url(given.path):
        relative = os.path.relpath(given.path, folder)
        is_far = Path(os.path.commonpath([given.path, folder])) == Path(folder.anchor)
        is_ambiguous = relative.startswith(("~", SAMPLE_PREFIX))
        return {"path": given.path if is_far or is_ambiguous else relative}, []
    options = {
        key: public(value) if isinstance(value, str) else value
        for key, value in given.storage_options.items()
        if key in _PUBLIC_OPTIONS
    }
    keys: dict[str, Any] = {"path": public(given.path)}
    keys |= {"storage_options": options} if options else {}
    withheld = [flow(key) for key, x in given.storage_options.items() if options.get(key) != x]
    withheld += ["the URL's user or query"] if keys["path"] != given.path else []
    note = (
        f"Left out, in case of credentials: {', '.join(withheld)}. "
        "Give them in the environment, or with --set."
    )
    return keys, [note] if withheld else []


def _free_output(path: str, folder: Path) -> str:
    stem = re.sub(r"\W+", "_", Path(path.removeprefix(SAMPLE_PREFIX)).stem).strip("_") or "data"
    names = (f"{stem}_interpolated{n if n > 1 else ''}.zarr" for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(folder / name))


def _write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise JobRefusedError(f"cannot write {path}: {error.strerror}") from None
