"""The estimator for written answers."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction
from jaxuq.core.scale import Scale
from jaxuq.core.scale_book import ScaleBook, check_on_scales, parse_scales, resolve_scales
from jaxuq.core.settings import Settings, check_choice, check_number
from jaxuq.data.storage import open_model, save_model
from jaxuq.estimators import scorer_files
from jaxuq.estimators.answers import Answers, read_scores
from jaxuq.estimators.presets import PRESETS
from jaxuq.estimators.questions import LEAST_ROWS
from jaxuq.estimators.scorer_fitting import fit_model
from jaxuq.estimators.scorer_members import TrainedMembers, train_members
from jaxuq.estimators.scorer_plan import Request, ScorerPlan, plan_scorer
from jaxuq.methods.scoring.registry import DEFAULT_METHOD, METHODS
from jaxuq.review.calibration import CalibrationSet
from jaxuq.review.policy import Review, decide
from jaxuq.review.wording import listed
from jaxuq.text.planning import PRECISIONS

logger = logging.getLogger(__name__)
Strings = Sequence[str] | ArrayLike


class Scorer(RegressorMixin, BaseEstimator):
    """Scores written answers with a fine-tuned ensemble, and says how sure it is.

    Args:
        method: One of `hybrid`, `ensemble`, `gaussian`, `mc-dropout`, `gp`,
            `classifier-ensemble`, `classifier` and `trust-score`.
        preset: `paper` trains every layer; `fast` shares the lower ones. None chooses by device.
        encoder: A Hugging Face name or a folder. None chooses by device and language.
        members: The ensemble's size, for the methods that are ensembles.
        epochs: None gives 4, or up to 20 for a small table.
        scale: A `Scale` or "MIN:MAX:STEP", or a dict of them by target, question or
            "question/target". What is not given is inferred from the scores.
        calibration: The share of rows held out for ranges and promises.
        seed: Fixes the split, the members and their batches.
        settings: Finer settings by name; see docs/scoring.md.

    Attributes:
        scales_: The scale of each target, by question ("" without questions).
        calibration_: The held-out rows, or None.
        training_seconds_: How long `fit` took.
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        preset: str | None = None,
        encoder: str | PathLike[str] | None = None,
        members: int = 5,
        epochs: int | None = None,
        scale: Scale | str | Mapping[str, Scale | str] | None = None,
        calibration: float = 0.2,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.preset = preset
        self.encoder = encoder
        self.members = members
        self.epochs = epochs
        self.scale = scale
        self.calibration = calibration
        self.seed = seed
        self.settings = settings

    def fit(
        self,
        texts: Strings,
        scores: ArrayLike,
        *,
        questions: Strings | None = None,
        references: Strings | None = None,
        targets: Sequence[str] | None = None,
        checkpoint: str | PathLike[str] | None = None,
        reuse: object = None,
    ) -> Self:
        """Train on `scores`, which are `[row]` or `[row, target]` with NaN for a missing one.

        Args:
            questions: Each answer's question, where there are several.
            references: A reference answer for each row, read as a second segment.
            targets: The targets' names. A DataFrame's columns are used by default.
            checkpoint: A folder to save to now and then and on a signal, and to go on from.
            reuse: Has no effect, and is accepted so that older programs run.
        """
        started = time.perf_counter()
        request = self._request()
        answers = Answers.read(texts, questions, references)
        values = read_scores(scores, len(answers))
        self._one_dimensional = values.ndim == 1
        values = values[:, None] if values.ndim == 1 else values
        self.targets_ = _target_names(targets, scores, values.shape[1])
        scored = ~np.isnan(values).all(axis=1)
        if scored.sum() < LEAST_ROWS:
            raise InputError(
                f"Training needs at least {LEAST_ROWS} scored answers, not {scored.sum()}."
            )
        answers, values = answers.take(scored), values[scored]
        scales = resolve_scales(values, answers.questions, self.targets_, self._given_scales())

        plan = plan_scorer(request, answers, values, self.targets_, scales)
        if not scored.all():
            logger.warning(
                "Using %d rows; left out %d with no score.", scored.sum(), (~scored).sum()
            )
        _log_scales(scales, self.targets_)
        trained = self._train_members(plan, None if checkpoint is None else Path(checkpoint))
        self.model_, prediction, rows = fit_model(plan, trained)
        self.calibration_ = None
        if prediction is not None:
            self.calibration_ = CalibrationSet(prediction, values[rows], answers.questions[rows])
        self.columns_: Columns | None = None
        self.training_seconds_ = time.perf_counter() - started
        return self

    @property
    def scales_(self) -> ScaleBook:
        return self.model_.scales

    def predict(
        self, texts: Strings, *, questions: Strings | None = None, references: Strings | None = None
    ) -> np.ndarray:
        """Scores on the scale, shaped as in `fit`. NaN for a question that was not trained on."""
        return self.predict_distribution(
            texts, questions=questions, references=references, coverage=None
        ).score

    def predict_distribution(
        self,
        texts: Strings,
        *,
        questions: Strings | None = None,
        references: Strings | None = None,
        coverage: float | None = 0.9,
        precision: str = "float32",
    ) -> Prediction:
        """Scores with their uncertainty, and ranges that hold the human score with `coverage`.

        A `precision` of "bfloat16" is faster on a device that has it, and rounds the results.
        """
        answers = self._answers(texts, questions, references)
        prediction = self.model_.predict(answers, check_choice("precision", precision, PRECISIONS))
        if coverage is not None and self.calibration_ is not None:
            prediction = self.calibration_.with_ranges(prediction, coverage, answers.questions)
        return prediction.target(0) if self._one_dimensional else prediction

    def predict_members(
        self, texts: Strings, *, questions: Strings | None = None, references: Strings | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each member's means and variances: `[member, row]`, or `[member, row, target]`.

        `mc-dropout` gives its samples, and a method with no members one row.
        """
        answers = self._answers(texts, questions, references)
        found = self.model_.predict_members(answers)
        means, variances = found[..., 0] if self._one_dimensional else found
        return means, variances

    def review(
        self,
        prediction: Prediction,
        *,
        questions: Strings | None = None,
        max_error_rate: float | None = None,
        max_rmse: float | None = None,
        review_share: float | None = None,
        confidence: float = 0.9,
        promise: str = "overall",
    ) -> Review:
        """Which rows of a `predict_distribution` go to a person, under at most one limit."""
        answers = self._answers([""] * len(prediction), questions, None)
        return decide(
            prediction,
            self.calibration_,
            answers.questions,
            max_error_rate=max_error_rate,
            max_rmse=max_rmse,
            review_share=review_share,
            confidence=confidence,
            promise=promise,
        )

    def calibrate(
        self,
        texts: Strings,
        scores: ArrayLike,
        *,
        questions: Strings | None = None,
        references: Strings | None = None,
    ) -> Self:
        """Replace the calibration rows with a fresh random sample that was not trained on."""
        answers = self._answers(texts, questions, references)
        values = read_scores(scores, len(answers))
        if values.size != len(answers) * len(self.targets_):
            raise InputError(
                f"The model has {len(self.targets_)} target(s); give a score for each."
            )
        values = values.reshape(len(answers), len(self.targets_))
        usable = ~np.isnan(values).all(axis=1) & np.isin(answers.questions, list(self.scales_))
        if not usable.any():
            raise InputError("No row has a score and a question that the model knows.")
        if not usable.all():
            logger.warning("Left out %d rows with no score or an unseen question.", (~usable).sum())
        answers, values = answers.take(usable), values[usable]
        check_on_scales(values, answers.questions, self.targets_, self.scales_)
        self.calibration_ = CalibrationSet(self.model_.predict(answers), values, answers.questions)
        return self

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a model folder, whole or not at all."""
        check_is_fitted(self, "model_")
        request = asdict(self._request()) | {
            "scale": {n: str(s) for n, s in self._given_scales().items()}
        }
        description = scorer_files.describe(self.model_) | {
            "arguments": {name: value for name, value in request.items() if name != "settings"},
            "targets": self.targets_,
            "one_dimensional": self._one_dimensional,
            "columns": self.columns_ and asdict(self.columns_),
            "calibration": self.calibration_ and self.calibration_.description(),
            "training_seconds": self.training_seconds_,
        }
        arrays = scorer_files.arrays_by_file(self.model_)
        if self.calibration_ is not None:
            arrays["calibration"] = self.calibration_.arrays()
        save_model(
            path,
            "scorer",
            description,
            arrays,
            overwrite=overwrite,
            write_more=lambda folder: self.model_.backbone.tokenizer.save(folder / "tokenizer"),
        )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a model folder. It needs no network, and runs no code from the folder."""
        stored = open_model(path, "scorer")
        saved = stored.description
        scorer = cls(**saved["arguments"], settings=saved["settings"])
        scorer.model_ = scorer_files.restore(stored)
        scorer.targets_, scorer._one_dimensional = saved["targets"], saved["one_dimensional"]
        scorer.columns_ = saved["columns"] and Columns(**saved["columns"])
        scorer.calibration_ = saved["calibration"] and CalibrationSet.restore(
            saved["calibration"], stored.arrays("calibration")
        )
        scorer.training_seconds_ = saved["training_seconds"]
        return scorer

    def _train_members(
        self, plan: ScorerPlan, checkpoints: Path | None
    ) -> Iterable[TrainedMembers]:
        return train_members(plan, checkpoints)

    def _request(self) -> Request:
        METHODS.find(self.method, "A scorer")
        return Request(
            method=self.method,
            preset=None if self.preset is None else check_choice("preset", self.preset, PRESETS),
            encoder=None if self.encoder is None else str(self.encoder),
            members=check_number("members", self.members, 1, 1024),
            epochs=None if self.epochs is None else check_number("epochs", self.epochs, 1, 10_000),
            calibration=check_number("calibration", self.calibration, 0.0, 0.8),
            seed=check_number("seed", self.seed, 0, 2**32 - 1),
            settings=Settings.read(self.settings),
        )

    def _given_scales(self) -> dict[str, Scale]:
        if isinstance(self.scale, Mapping):
            return {str(name): Scale.parse(str(scale)) for name, scale in self.scale.items()}
        return parse_scales([] if self.scale is None else [str(self.scale)])

    def _answers(
        self, texts: Strings, questions: Strings | None, references: Strings | None
    ) -> Answers:
        check_is_fitted(self, "model_")
        if list(self.scales_) == [""]:
            questions = None
        elif questions is None:
            raise InputError("The model was trained by question, so give each answer's question.")
        return Answers.read(texts, questions, references)


def _target_names(given: Sequence[str] | None, scores: Any, count: int) -> list[str]:
    plain = ["score"] if count == 1 else [f"score{number + 1}" for number in range(count)]
    names = list(map(str, getattr(scores, "columns", plain) if given is None else given))
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"The {count} target(s) need as many different names, not {names}.")
    return names


def _log_scales(scales: ScaleBook, targets: list[str]) -> None:
    for number, target in enumerate(targets):
        questions: dict[Scale, list[str]] = {}
        for question, of_question in scales.items():
            questions.setdefault(of_question[number], []).append(question)
        for scale, names in questions.items():
            where = f" in {listed(names)}" if len(questions) > 1 else ""
            logger.info("Scale of %s%s: %g to %g in steps of %g.", target, where, *astuple(scale))
