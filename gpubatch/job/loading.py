"""Reads a job from YAML or a dictionary, and words what is wrong with it."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpubatch.errors import JobRefusedError
from gpubatch.job.fields import Section, brief, public
from gpubatch.job.schema import TAGS, Job

JobSource: TypeAlias = str | PathLike[str] | Mapping[str, Any]
Model = TypeVar("Model", bound=Section)

_MOST_PROBLEMS = 5
_NULL = "tag:yaml.org,2002:null"


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text. YAML would read `no` as false, `010` as 8 and `1:30` as 90."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver(_NULL, re.compile(r"^(|~|null)$"), ["", "~", "n"])
_TextLoader.add_constructor(_NULL, lambda _loader, _node: None)


def load_job(source: JobSource, settings: Sequence[str] = ()) -> Job:
    """`settings` are overrides such as `cluster.workers=4`."""
    if isinstance(source, Mapping):
        data, folder, name = source, Path.cwd(), "the job"
    else:
        path = Path(source).expanduser()
        try:
            text = path.read_bytes()
        except OSError as error:
            raise JobRefusedError(f"cannot read the job file {path}: {error.strerror}") from None
        data, folder, name = _parse(text, str(path)), path.absolute().parent, str(path)

    for setting in settings:
        key, equals, value = setting.partition("=")
        if not key or not equals:
            raise JobRefusedError(f"--set {setting}: expected KEY=VALUE, as in cluster.workers=4")
        data = _overridden(data, key.strip().split("."), _parse(value, f"--set {key}"))

    return validate(Job, data, name, folder)


def validate(model: type[Model], data: Any, name: str, folder: Path) -> Model:
    try:
        return model.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        problems = [_describe(problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        raise JobRefusedError("\n  ".join([f"{name} is not valid:", *problems])) from None


def dump_job(job: Job, *, shown: bool, leaving: set[str] | None = None) -> str:
    """YAML that loads as the same job from any folder. To be `shown`, it loses its secrets."""
    keys = job.model_dump(by_alias=True, exclude_unset=True, exclude=leaving, warnings=False)
    keys = {key: keys[key] for key in ("input", "output", *keys)}
    keys = _without_secrets(keys) if shown else keys
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _without_secrets(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return public(keys) if isinstance(keys, str) else keys
    # Setup lines are where people export tokens.
    hidden = ("storage_options", "setup")
    return {key: "(not shown)" if key in hidden else _without_secrets(x) for key, x in keys.items()}


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = f" ({error.context})" if error.context else ""
        raise JobRefusedError(f"{name}{line}: {error.problem}{context}") from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise JobRefusedError(f"{name} is not UTF-8 text: {reason}") from None


def _overridden(data: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    section = data if isinstance(data, Mapping) else {}
    return {**section, keys[0]: _overridden(section.get(keys[0]), keys[1:], value)}


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part not in TAGS)
    if problem["type"] == "missing":
        return f"{key} is required"
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    else:
        reason = f"{problem['msg'].replace('Input', 'it')}, but found {brief(problem['input'])}"
    return f"{key}: {reason}" if key else reason
