"""Which columns of a table a model reads."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Columns:
    """Saved with a model, so that `predict` finds the same columns in a new table."""

    targets: list[str]
    text: str | None = None
    reference: str | None = None
    per: str | None = None
    features: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction is made from."""
        return [*self.features, *filter(None, (self.text, self.reference, self.per))]
