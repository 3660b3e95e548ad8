"""The job's `cluster` section: where it runs."""

import re
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    field_validator,
    model_validator,
)

from gpubatch.job.fields import ByteCount, Location, Section, brief, one_of

QUEUES = ("slurm", "pbs", "lsf", "sge")

_QUEUE_KEYS = ("walltime", "queue", "account", "interface", "setup", "directives", "driver")
_OWN_CLUSTER_KEYS = ("kind", "threads", "options", "dashboard")
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(value: object) -> int:
    text = str(value).strip().lower() if isinstance(value, str) else ""
    seconds = 0.0
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        parts = zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        seconds = sum(int(part or 0) * unit for part, unit in parts)
    elif amount := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", text):
        seconds = float(amount[1]) * _UNITS[amount[2]]
    if seconds < 1:
        # Queues disagree on whether 02:00 is two hours or two minutes.
        raise ValueError(
            f"{brief(value)} is not a clear duration; write HH:MM:SS, or such as 90min"
        )
    return round(seconds)


def clock_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError(f"{brief(text)} must be one line of text")
    return text.strip()


def _listen_address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[\w.-]*", host) or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{brief(text)} is not a port or HOST:PORT, such as 8787 or 0.0.0.0:8787")
    return f"{host or '127.0.0.1'}:{int(port)}"


Walltime = Annotated[int, PlainValidator(_seconds), PlainSerializer(clock_time)]
Line = Annotated[str, AfterValidator(_one_line)]
_AS_LINES = BeforeValidator(lambda text: text.splitlines() if isinstance(text, str) else text)


class Tls(Section):
    ca_file: Location
    cert: Location
    key: Location | None = None  # unless the certificate's file holds it


class Driver(Section):
    """The queue job that `submit` makes for the scheduler, where it differs from a worker's."""

    walltime: Walltime | None = None
    queue: Line | None = None
    memory: ByteCount = 4 * 2**30
    directives: Annotated[list[Line], _AS_LINES] | None = None


class Cluster(Section):
    kind: Annotated[str, one_of("local", *QUEUES)] = "local"
    device: Annotated[Literal["auto", "cpu", "cuda"], one_of("auto", "cpu", "cuda")] = "auto"
    workers: PositiveInt | None = None
    threads: PositiveInt | None = None
    memory: ByteCount | None = None
    device_memory: ByteCount | None = None
    dashboard: Annotated[str, AfterValidator(_listen_address)] = "127.0.0.1:8787"
    options: dict[str, Any] = Field(default_factory=dict)

    walltime: Walltime | None = None
    queue: Line | None = None
    account: Line | None = None
    interface: Line | None = None
    setup: Annotated[list[str], _AS_LINES] = Field(default_factory=list)
    directives: Annotated[list[Line], _AS_LINES] = Field(default_factory=list)
    driver: Driver = Field(default_factory=lambda: Driver.model_validate({}))

    address: Line | None = None
    scheduler_file: Location | None = None
    tls: Tls | None = None

    @property
    def is_existing(self) -> bool:
        return bool(self.address or self.scheduler_file)

    @field_validator("options")
    @classmethod
    def _typed(cls, options: dict[str, Any]) -> dict[str, Any]:
        """No schema says what type these have, so YAML's own rules do."""
        return {name: _as_yaml_reads(value) for name, value in options.items()}

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.address and self.scheduler_file:
            raise ValueError("give 'address' or 'scheduler_file', not both")
        if self.is_existing:
            where, foreign = "a running scheduler", [*_QUEUE_KEYS, *_OWN_CLUSTER_KEYS]
        else:
            where, foreign = (
                f"kind {self.kind}",
                ["tls", *([] if self.kind in QUEUES else _QUEUE_KEYS)],
            )
        if given := [key for key in foreign if key in self.model_fields_set]:
            raise ValueError(f"'{given[0]}' does not apply to {where}; remove it, or set the kind")
        if self.kind in QUEUES and self.walltime is None:
            raise ValueError(f"{self.kind} needs a 'walltime', such as 02:00:00")
        return self


def _as_yaml_reads(value: object) -> object:
    is_plain = isinstance(value, str) and re.fullmatch(r"(?i)true|false|-?\d+(\.\d+)?", value)
    return yaml.safe_load(str(value)) if is_plain else value
