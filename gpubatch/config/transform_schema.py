"""What a job's `transform` may say."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, PlainValidator, PositiveInt, Tag

from gpubatch.config.shared_schema import Stored
from gpubatch.config.values import Section, one_of, parse_finite
from gpubatch.formulas.dialect import MAX_AXES

_LIST, _NAME, _STORED = "<list>", "<name>", "<stored>"  # as `schema.TAGS`, which messages leave out


def _form(value: object) -> str:
    is_stored = isinstance(value, Mapping | Stored)
    return _STORED if is_stored else _NAME if isinstance(value, str) else _LIST


_Dim = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, int) else x, str | int)]
_Rows = list[list[Annotated[Any, PlainValidator(parse_finite, float)]]]
_Variable = Annotated[str, Tag(_NAME)] | Annotated[Stored, Tag(_STORED)]


class TransformSettings(Section):
    axes: Annotated[list[_Dim], Field(min_length=1, max_length=MAX_AXES)]
    """One to three dimensions, in the order of the matrix's rows."""
    matrix: Annotated[Annotated[_Rows, Tag(_LIST)] | _Variable, Discriminator(_form)]
    """From an output index to an input index: rows, or a variable with a matrix for each member."""
    shape: Annotated[
        Annotated[Literal["same", "fit"], one_of("same", "fit"), Tag(_NAME)]
        | Annotated[list[PositiveInt], Tag(_LIST)],
        Discriminator(lambda x: _NAME if isinstance(x, str) else _LIST),
    ] = "same"
    """The output's sizes along the axes. `fit` moves and sizes it to hold all of the input."""
    displacement: (
        Annotated[_Variable, Discriminator(lambda x: _form(x).replace(_LIST, _NAME))] | None
    ) = None
    """A variable that is added to the input position, with its components last."""

    @property
    def stores(self) -> list[Stored]:
        return [x for x in (self.matrix, self.displacement) if isinstance(x, Stored)]

    @property
    def names(self) -> list[str]:
        """The variables of the input that it uses."""
        return [x for x in (self.matrix, self.displacement) if isinstance(x, str)]
