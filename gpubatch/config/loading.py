"""Reads a job from YAML or a dictionary, and words what is wrong with it."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpubatch.config.schema import TAGS, Job
from gpubatch.config.values import Section, brief, public
from gpubatch.errors import JobRefusedError

type JobSource = str | PathLike[str] | Mapping[str, Any]

MAX_BYTES = 8 * 2**20
MAX_VALUES = 10**6
_HIDDEN = ("storage_options", "setup")  # setup lines are where people export tokens
_MOST_PROBLEMS = 5
_NULL = "tag:yaml.org,2002:null"


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text. YAML would read `no` as false, `010` as 8 and `1:30` as 90."""

    flatten_mapping: Any = yaml.SafeLoader.flatten_mapping  # `<<: *defaults`

    def construct_document(self, node: Any) -> Any:
        _check_tree(node, {})
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver(_NULL, re.compile(r"^(|~|null)$"), ["", "~", "n"])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])
_TextLoader.add_constructor(_NULL, lambda _loader, _node: None)


def _check_tree(node: Any, sizes: dict[int, int]) -> int:
    """Refuses repeated keys, and aliases that expand without bound. Returns the values held."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in sizes:
        sizes[id(node)], children, seen = MAX_VALUES, node.value, set()  # if it holds itself
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        sizes[id(node)] = 1 + sum(_check_tree(child, sizes) for child in children)
    if sizes[id(node)] > MAX_VALUES:
        problem = f"with its aliases expanded, a job may hold at most {MAX_VALUES:,} values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return sizes[id(node)]


def load_job(source: JobSource, settings: Sequence[str] = ()) -> Job:
    """Read and check a job. `settings` are overrides such as `cluster.workers=4`."""
    if isinstance(source, Mapping):
        data, folder, name = source, Path.cwd(), "the job"
    else:
        path = Path(source).expanduser()
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise JobRefusedError(f"cannot read the job file {path}: {error.strerror}") from None
        if len(text) > MAX_BYTES:
            raise JobRefusedError(
                f"{path} is over {MAX_BYTES // 2**20} MiB, too large for a job file. "
                "Keep long lists of positions in a store, and name it with {path, variable}."
            )
        data, folder, name = parse_yaml(text, str(path)), path.absolute().parent, str(path)

    for setting in settings:
        key, equals, value = setting.partition("=")
        if not key or not equals:
            key = re.split(r"[:\s]", key)[0]  # what follows may be a secret
            raise JobRefusedError(f"--set {key}: expected KEY=VALUE, as in cluster.workers=4")
        data = _overridden(data, key.strip().split("."), parse_yaml(value, f"--set {key}"))

    return validate(Job, data, name, folder)


def validate[Model: Section](model: type[Model], data: Any, name: str, folder: Path) -> Model:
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


def settings_of(job: Job) -> dict[str, Any]:
    """The keys that decide the result. Defaults are left out, so a new one changes nothing."""
    leaving: Any = {"cluster": True, "output": {"path"}}
    keys = job.model_dump(by_alias=True, exclude_defaults=True, exclude=leaving, warnings=False)
    if job.off_grid != job.off_grid:
        keys.pop("off_grid", None)
    return dict(_without_secrets(keys, placeholder=None))


def _without_secrets(keys: Any, placeholder: str | None = "(not shown)") -> Any:
    if not isinstance(keys, dict):
        return public(keys) if isinstance(keys, str) else keys
    # A dimension may be called `setup` too.
    hidden = {x for x in keys if x == "storage_options" or (x == "setup" and "walltime" in keys)}
    return {
        key: placeholder if key in hidden else _without_secrets(x, placeholder)
        for key, x in keys.items()
        if placeholder or key not in hidden
    }


def parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = f" ({error.context})" if error.context else ""
        problem = re.sub(
            r"(alias|anchor|handle) '.*",
            r"\1; quote a value that starts with * & or !",
            str(error.problem),
        )
        raise JobRefusedError(f"{name}{line}: {problem}{context}") from None
    except RecursionError:
        raise JobRefusedError(f"{name} is nested too deeply to be a job") from None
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
        reason = problem["msg"].replace("Input", "it")
        if not set(problem["loc"]) & set(_HIDDEN):
            reason += f", but found {brief(problem['input'])}"
    return f"{key}: {reason}" if key else reason
