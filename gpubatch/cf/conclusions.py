"""What gpubatch decided for itself about an input."""

from typing import NamedTuple


class Conclusion(NamedTuple):
    subject: str  # a variable or a dimension
    rule: str  # a word that an output's record keeps, so it never changes
    text: str
    alters: bool = True  # whether results would differ under the arithmetic before these rules

    def __str__(self) -> str:
        return f"{self.subject} {self.text}"
