"""The job's `cluster` section: where it runs."""

import math
import os
import re
from collections.abc import Callable
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from gpubatch.config.values import (
    ByteCount,
    PathOrUrl,
    Section,
    TextOrLines,
    brief,
    one_of,
    text_like,
)

QUEUES = ("slurm", "pbs", "lsf", "sge")
MAX_WORKERS, MAX_THREADS = 100_000, 4096

_QUEUE_KEYS = ("walltime", "queue", "account", "interface", "setup", "directives", "driver")
_OWN_CLUSTER_KEYS = ("kind", "threads", "options", "dashboard")
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_CLOCK = r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)"
_AMOUNT = r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)"


def _seconds(value: object) -> int:
    text = str(value).strip().lower() if isinstance(value, str) else ""
    seconds = 0.0
    if clock := re.fullmatch(_CLOCK, text):
        parts = zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        seconds = sum(int(part or 0) * unit for part, unit in parts)
    elif amount := re.fullmatch(_AMOUNT, text):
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


def _as_yaml_reads(value: object) -> object:
    """Give an option its type by YAML's own rules, since no schema does."""
    is_plain = isinstance(value, str) and re.fullmatch(r"(?i)true|false|-?\d+(\.\d+)?", value)
    return yaml.safe_load(str(value)) if is_plain else value


def _is_duration(value: Any) -> bool:
    from dask.utils import parse_timedelta

    try:
        return not isinstance(value, bool) and 0 < parse_timedelta(value) < math.inf
    except (ValueError, TypeError, KeyError, IndexError, AttributeError):
        return False


# Dask would look at these only as the cluster starts.
_OPTION_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "death_timeout": (_is_duration, "a duration, such as 60s"),
    "scheduler_port": (lambda x: type(x) is int and 0 <= x <= 65535, "a port"),
    "local_directory": (lambda x: isinstance(x, str | os.PathLike), "a path"),
}


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, (is_valid, wanted) in _OPTION_RULES.items():
        if options.get(name) is not None and not is_valid(options[name]):
            raise ValueError(f"{name} must be {wanted}, not {brief(options[name])}")
    return options


_MAY_BE_DIGITS = WithJsonSchema({"type": ["string", "integer"]})
Walltime = Annotated[
    int, PlainValidator(_seconds, text_like(f"^({_CLOCK}|{_AMOUNT})$")), PlainSerializer(clock_time)
]
Line = Annotated[str, AfterValidator(_one_line), _MAY_BE_DIGITS]
_AS_LINES = BeforeValidator(
    lambda text: text.splitlines() if isinstance(text, str) else text, TextOrLines
)


class Tls(Section):
    ca_file: PathOrUrl
    """The certificate that the scheduler's is checked against."""
    cert: PathOrUrl
    """This client's certificate."""
    key: PathOrUrl | None = None
    """Its private key, unless the certificate's file holds it."""


class Driver(Section):
    """The queue job that `submit` makes for the scheduler, where it differs from a worker's."""

    walltime: Walltime | None = None
    """It includes the workers' wait in the queue. A run that reaches it can be resumed."""
    queue: Line | None = None
    """Its queue or partition."""
    memory: ByteCount = 4 * 2**30
    """Its memory, 4GiB by default."""
    directives: Annotated[list[Line], _AS_LINES] | None = None
    """More lines for its script's header, in place of the workers'."""


class Cluster(Section):
    kind: Annotated[str, one_of("local", *QUEUES)] = "local"
    """This machine, or a batch queue."""
    device: Annotated[str, one_of("auto", "cpu", "cuda", "opencl")] = "auto"
    """`auto` is this machine's CUDA GPUs if it has any, and the CPU in a queue; never `opencl`."""
    workers: Annotated[PositiveInt, Field(le=MAX_WORKERS)] | None = None
    """How many to start, or on a running scheduler, to wait for."""
    threads: Annotated[PositiveInt, Field(le=MAX_THREADS)] | None = None
    """Threads of each worker."""
    memory: ByteCount | None = None
    """Memory of each worker, such as 2GiB. Blocks are sized to fit."""
    device_memory: ByteCount | None = None
    """Memory of each worker's GPU. By default what is free, or 16GiB in a queue."""
    dashboard: Annotated[str, AfterValidator(_listen_address), _MAY_BE_DIGITS] = "127.0.0.1:8787"
    """PORT or HOST:PORT of the dashboard."""
    options: Annotated[
        dict[str, Annotated[Any, AfterValidator(_as_yaml_reads)]], AfterValidator(_checked_options)
    ] = Field(default_factory=dict)
    """Other settings, passed on to Dask, dask-cuda or dask-jobqueue."""

    walltime: Walltime | None = None
    """Of each queue job: HH:MM:SS, D-HH:MM:SS, or such as 90min. Queues require it."""
    queue: Line | None = None
    """The queue or partition."""
    account: Line | None = None
    """The account or project that the queue charges."""
    interface: Line | None = None
    """The network interface between the driver and the nodes, such as ib0."""
    setup: Annotated[list[str], _AS_LINES] = Field(default_factory=list)
    """Shell lines that each queue job runs first."""
    directives: Annotated[list[Line], _AS_LINES] = Field(default_factory=list)
    """More lines for the script's header, such as --constraint=a100."""
    driver: Driver = Field(default_factory=lambda: Driver.model_validate({}))
    """For `gpubatch submit`: how the driver's queue job differs from a worker's."""

    address: Line | None = None
    """Of a running scheduler, such as tls://head:8786."""
    scheduler_file: PathOrUrl | None = None
    """A running scheduler's file, in place of `address`."""
    tls: Tls | None = None
    """The keys to a running scheduler."""

    @property
    def is_existing(self) -> bool:
        return bool(self.address or self.scheduler_file)

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.address and self.scheduler_file:
            raise ValueError("give 'address' or 'scheduler_file', not both")
        if self.is_existing:
            where, foreign = "a running scheduler", [*_QUEUE_KEYS, *_OWN_CLUSTER_KEYS]
        else:
            where = f"kind {self.kind}"
            foreign = ["tls"] if self.kind in QUEUES else ["tls", *_QUEUE_KEYS]
        if given := [key for key in foreign if key in self.model_fields_set]:
            raise ValueError(f"'{given[0]}' does not apply to {where}; remove it, or set the kind")
        if self.kind in QUEUES and self.walltime is None:
            raise ValueError(f"{self.kind} needs a 'walltime', such as 02:00:00")
        return self
