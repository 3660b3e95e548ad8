"""The kinds of value in a job file. YAML gives each as text, and its key decides the type."""

import math
import numbers
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from gpubatch.errors import suggest

SAMPLE_PREFIX = "sample:"


class Section(BaseModel):
    """A mapping with fixed keys. Editors show each key's docstring, through the JSON Schema."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, cls):
            return data
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, Mapping):
            raise ValueError(f"expected keys ({', '.join(keys)}), but found {brief(data)}")
        for key in data:
            if key not in keys:
                raise ValueError(f"unknown key {brief(key)}. {suggest(key, keys)}")
        return {key: value for key, value in data.items() if value is not None}


def brief(value: object) -> str:
    """A value for a message. Containers are only named: aliases can make them vast."""
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    text = "nothing" if value is None else repr(public(value) if isinstance(value, str) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def parse_number(value: object) -> int | float:
    """Read a number. Integers stay integers, so that they compare exactly."""
    if isinstance(value, str):
        text = value.lower().replace(".nan", "nan").replace(".inf", "inf").replace("\u2212", "-")
        for parse in (int, float):
            try:
                number = parse(text)
            except ValueError:
                continue
            return parse_number(number)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise ValueError(f"a number may be at most {sys.float_info.max:.1e} in size")
        exact = isinstance(value, numbers.Integral) and abs(int(value)) < 2**63
        return int(value) if exact else float(value)  # type: ignore[call-overload]
    raise ValueError(f"{brief(value)} is not a number")


def parse_finite(value: object) -> int | float:
    if not math.isfinite(number := parse_number(value)):
        raise ValueError(f"{brief(value)} is not a finite number")
    return number


def one_of(*choices: str) -> BeforeValidator:
    """Accepts a choice in any case, and suggests the nearest to anything else."""

    def choose(value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else brief(value)
        if word not in choices:
            raise ValueError(f"{brief(value)} is not valid. {suggest(word, choices)}")
        return word

    return BeforeValidator(choose, Literal[choices])


def text_like(pattern: str) -> Any:
    """The type of text that matches a pattern, which a validator gives to the JSON Schema."""
    return Annotated[str, Field(pattern=pattern)]


def is_url(path: str) -> bool:
    return "://" in path


def public(path: str) -> str:
    """A path that may be shown: a URL loses its user, password and query."""
    # A password may hold a slash, and a path an @, so a colon decides unless it is a port's.
    user = r"[^/:@]+:(?!\d+/|:)[^@]*@(?:[^/]*@)?|[^/]*@"
    return re.sub(rf"(?<=://)(?:{user})|\?.*=.*$", "", path) if is_url(path) else path


def _with_booleans(value: Any) -> Any:
    """Turn `true` and `false` into booleans. Keys and tokens stay text, even if all digits."""
    if isinstance(value, Mapping):
        return {key: _with_booleans(item) for key, item in value.items()}
    word = value.lower() if isinstance(value, str) else None
    return word == "true" if word in ("true", "false") else value


def _resolve(path: str, info: ValidationInfo) -> str:
    if not path.strip():
        raise ValueError("the path is empty")
    path = path.removeprefix("file://")
    if is_url(path) or path.startswith(SAMPLE_PREFIX):
        return path
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return str((folder / Path(path).expanduser()).resolve())


def _byte_count(value: object) -> int:
    from dask.utils import parse_bytes

    try:
        if (
            isinstance(value, str)
            and value[-1:].isalpha()
            and 0 < (n := parse_bytes(value)) < 2**63
        ):
            return n
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{brief(value)} is not a size with a unit, such as 2GiB")


ByteCount = Annotated[
    int, PlainValidator(_byte_count, text_like("[A-Za-z]$")), PlainSerializer(lambda x: f"{x}B")
]
NumberOrTime = float | text_like(r"^\d{4}-")
TextOrLines = str | list[str]
StorageOptions = Annotated[dict[str, Any], AfterValidator(_with_booleans)]
PathOrUrl = Annotated[
    str,
    BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path),
    AfterValidator(_resolve),
]
