"""What `Regressor` and `Classifier` share: parameters, input checks, saving and loading."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxuq.core import InputError, StoredModel, check_number, open_model, read_settings, save_model
from jaxuq.measurement.known_rows import remember_rows
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.methods.measurement.method import FitOptions, Method
from jaxuq.methods.measurement.standardise import Fitted
from jaxuq.methods.registry import Registry
from jaxuq.tables.columns import Columns
from jaxuq.tables.copies import find_pasted_rows
from jaxuq.tables.splits import Split, split_rows
from jaxuq.tables.trained_rows import TrainedRows

logger = logging.getLogger(__name__)

# A fifth of these is 9 rows, the fewest that give a 90% range.
CALIBRATED_FROM_ROWS = 45
_MOST, _MOST_MEMBERS = 2**31 - 1, 4096


class TabularEstimator(BaseEstimator):
    _kind: ClassVar[str]
    _methods: ClassVar[Registry[type[Method]]]
    _fitted: list[Fitted]
    _trained_rows: TrainedRows | None = None
    # `[(least, most), feature]` of the rows given to `fit`. Early models did not record it.
    feature_range_: np.ndarray | None
    training_rows_: int
    columns_: Columns | None
    calibration_: CalibrationSet | None

    def __init__(
        self,
        method: str = "ensemble",
        members: int = 5,
        epochs: int | None = None,
        calibration: float | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.members = members
        self.epochs = epochs
        self.calibration = calibration
        self.seed = seed
        self.settings = settings

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def extrapolates(self, X: ArrayLike) -> np.ndarray:
        """Whether each row has a feature outside the range that `fit` saw, or a NaN.

        For a model of one feature, `X` may be its plain values, such as those from `invert`.
        """
        check_is_fitted(self)
        if self.feature_range_ is None:
            raise InputError("This model was saved without its features' range. Train it again.")
        if np.ndim(X) == 1 and self.n_features_in_ == 1:
            x = np.asarray(X, float)[:, None]
        else:
            x = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite=False)
        least, most = self.feature_range_
        rounding = 1e-9 * (most - least)
        return ~((least - rounding <= x) & (x <= most + rounding)).all(1)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model folder."""
        check_is_fitted(self)
        # Every setting is written, so that a later default cannot change a saved model.
        settings = asdict(self._fitted[0].method)
        if any(map(callable, settings.values())):
            raise InputError("A Python function cannot be saved. Give it as a formula instead.")
        given = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
        }
        description, arrays = self._own_parts()
        description |= {
            "parameters": given | {"settings": settings},
            "columns": None if self.columns_ is None else asdict(self.columns_),
            "features": self.n_features_in_,
            "feature_names": list(getattr(self, "feature_names_in_", [])),
            "feature_range": None if self.feature_range_ is None else self.feature_range_.tolist(),
            "training_rows": self.training_rows_,
            "targets": len(self._fitted),
        }
        arrays |= {f"target-{index}": one.state for index, one in enumerate(self._fitted)}
        if self._trained_rows is not None:
            arrays["trained-rows"] = self._trained_rows.arrays()
        save_model(path, self._kind, description, arrays, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a model folder."""
        stored = open_model(path, cls._kind)
        described = stored.description
        model = cls(**described["parameters"])
        method = model._method()
        states = [stored.arrays(f"target-{index}") for index in range(described["targets"])]
        model._fitted = [Fitted(method, state) for state in states]
        model.columns_ = Columns(**described["columns"]) if described["columns"] else None
        model.n_features_in_ = described["features"]
        model.training_rows_ = described["training_rows"]
        span = described["feature_range"]
        model.feature_range_ = None if span is None else np.array(span)
        if described["feature_names"]:
            model.feature_names_in_ = np.array(described["feature_names"], object)
        model._trained_rows = TrainedRows.stored_in(stored)
        model._restore(stored)
        return model

    def _own_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The JSON and the arrays that only this kind of model saves."""
        raise NotImplementedError

    def _restore(self, stored: StoredModel) -> None:
        raise NotImplementedError

    def _method(self) -> Method:
        kind = self._methods.find(self.method, f"A {self._kind}")
        return read_settings(kind, self.settings or {}, f"The method {self.method}")

    def _options(self, checkpoint: Path | None, resume: bool) -> FitOptions:
        return FitOptions(
            seed=check_number("seed", self.seed, 0, _MOST),
            members=check_number("members", self.members, 1, _MOST_MEMBERS),
            epochs=None if self.epochs is None else check_number("epochs", self.epochs, 1, _MOST),
            checkpoint=checkpoint,
            resume=resume,
        )

    def _split(self, values: np.ndarray, share: float | None) -> Split:
        """`values` are each row's features and targets."""
        rows = len(values)
        if share is None:
            share = 0.2 if rows >= CALIBRATED_FROM_ROWS else 0.0
        # The method draws its validation rows from `seed`, and these must be independent of them.
        split = split_rows(
            np.zeros(rows), calibration=share, validation=0, seed=int(self.seed) + 2**31
        )
        if len(split.train) < 2:
            raise InputError(
                f"Fitting needs 2 training rows, and got {len(split.train)} sample(s)."
            )
        self.training_rows_ = len(split.train)
        x = values[:, : self.n_features_in_]
        self.feature_range_ = np.array([x.min(0), x.max(0)])
        self.columns_ = self.calibration_ = None
        self._trained_rows = remember_rows(values, split.train)
        return split._replace(calibration=_without_copies(values, split.calibration))

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
        if not reset:
            check_is_fitted(self)
        checked = validate_data(
            self, X, y, reset=reset, dtype=np.float64, ensure_all_finite=False, **options
        )
        x = checked[0] if isinstance(checked, tuple) else checked
        if not np.isfinite(x).all():
            row, column = np.argwhere(~np.isfinite(x))[0]
            name = self._feature_names()[column]
            raise InputError(f"Row {row} (counting from 0) of the feature {name} is NaN or inf.")
        return checked

    def _feature_names(self) -> list[str]:
        if columns := getattr(self, "columns_", None):
            return columns.features
        numbered = [f"x{number + 1}" for number in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))


def _without_copies(values: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Of the rows `held` out, those that repeat neither another of them nor a training row."""
    if not len(held):
        return held
    originals = find_pasted_rows(values)
    unseen = held[~np.isin(originals[held], np.delete(originals, held))]
    kept = unseen[np.sort(np.unique(originals[unseen], return_index=True)[1])]
    if len(kept) < len(held):
        logger.warning(
            f"Rows of this table were pasted more than once, so only {len(kept):,} of the "
            f"{len(held):,} rows held out can calibrate. Remove the copies to use them all."
        )
    return kept
