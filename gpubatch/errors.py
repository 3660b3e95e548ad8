"""Errors whose message is the whole story: the command line prints them with no traceback."""

import difflib
from collections.abc import Iterable


class GpubatchError(Exception):
    """Base of the errors that a job can end with."""

    exit_status = 1


class JobRefusedError(GpubatchError, ValueError):
    """The job is bad, or its output is in the way. Nothing was changed."""

    exit_status = 2


class JobFailedError(GpubatchError, RuntimeError):
    """The job failed while it was running."""


class StoreError(JobFailedError):
    """A stored object could not be read or written. The message starts with its path."""


class LeaseLostError(JobFailedError):
    """A run may no longer change its output."""

    @classmethod
    def of(cls, output: object) -> "LeaseLostError":
        return cls(
            f"this run has lost its claim on {output}: "
            "another run took the output over, or it was removed"
        )


class WrongTypeError(JobRefusedError, TypeError):
    """An array or an argument is of a type that cannot be used."""


class OffGridError(JobFailedError, ValueError):
    """A position is off the grid, and the rules or the output's type do not allow that."""

    @classmethod
    def with_no_marker(cls, dtype: object) -> "OffGridError":
        return cls(
            f"some results are off the grid or missing, and {dtype} has no missing value; "
            "set off_grid to a number or to clamp"
        )


class LostValueError(JobFailedError):
    """The output's type cannot hold a value."""

    @classmethod
    def of(cls, value: object, dtype: object) -> "LostValueError":
        return cls(
            f"a value would be stored as {value:g}, which {dtype} cannot hold or keeps to mean "
            "missing. Choose a wider output.dtype."
        )


def refusal(error: Exception, about: str = "") -> Exception:
    """A plain ValueError or TypeError, as the refusal that every interface raises for it."""
    if isinstance(error, GpubatchError):
        return error
    kind = WrongTypeError if isinstance(error, TypeError) else JobRefusedError
    return kind(f"{about}: {error}" if about else str(error))


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence naming the choice nearest to a mistyped word, or else all the choices."""
    names = [str(choice) for choice in choices]
    if close := difflib.get_close_matches(str(word), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
