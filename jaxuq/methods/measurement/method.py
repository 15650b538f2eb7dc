"""What a method for numeric tables is: its settings, a way to fit and a way to predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

# Everything that a fitted method remembers. It is saved as it is.
State = dict[str, np.ndarray]


class TrainingRows(NamedTuple):
    """Rows to fit one target to. `y` holds class numbers where `classes` is above 0.

    The last two are standard uncertainties in the shapes of `y` and `x`, where they are known.
    """

    x: np.ndarray
    y: np.ndarray
    classes: int = 0
    y_uncertainty: np.ndarray | None = None
    x_uncertainty: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "TrainingRows":
        stated = (self.y_uncertainty, self.x_uncertainty)
        taken = (None if part is None else part[rows] for part in stated)
        return TrainingRows(self.x[rows], self.y[rows], self.classes, *taken)


@dataclass(frozen=True)
class FitOptions:
    """What the caller decides, whatever the method."""

    seed: int = 0
    members: int = 5
    epochs: int | None = None
    checkpoint: Path | None = None
    resume: bool = False


class Estimate(NamedTuple):
    """A mean and the two parts of its variance, one value a row."""

    mean: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray


class ClassEstimate(NamedTuple):
    """A class number for each row, and the doubt about it. The last three are `[row, class]`."""

    best: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray
    possible: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    plausibilities: np.ndarray | None = None


@dataclass(frozen=True)
class Method:
    """The fields of a subclass are its settings. It overrides `predict`, `classify` or both."""

    # False for a method whose coefficients must be in the user's own units.
    standardised: ClassVar[bool] = True
    # Whose standard uncertainties `fit_weighted` needs: the "target", and perhaps the "feature".
    weighs_by: ClassVar[tuple[str, ...]] = ()

    def fit_all(self, tables: Sequence[TrainingRows], options: FitOptions) -> list[State]:
        if tables[0].y_uncertainty is not None:
            return [self.fit_weighted(table, options.seed) for table in tables]
        return [self.fit(table.x, table.y, options.seed) for table in tables]

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        raise NotImplementedError

    def fit_weighted(self, rows: TrainingRows, seed: int) -> State:
        """Fit to rows with known uncertainties. The state holds `chi_squared`: (value, freedom)."""
        raise NotImplementedError

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        raise NotImplementedError

    def predict_members(self, state: State, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, `[member, row]`. By default one member has the whole variance."""
        mean, aleatoric, epistemic = self.predict(state, x)
        return mean[None], (aleatoric + epistemic)[None]

    def classify(self, state: State, x: np.ndarray) -> ClassEstimate:
        raise NotImplementedError
