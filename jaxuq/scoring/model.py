"""A trained scorer: from answers to encoded answers, members' outputs and a `Prediction`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxuq import text
from jaxuq.core import InputError, Prediction, concatenate_rows, stack_targets
from jaxuq.methods.scoring.heads import Heads
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.method import MemberOutputs, Method, State
from jaxuq.methods.scoring.novelty import novelty, similar_rows
from jaxuq.methods.scoring.registry import METHODS
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.gaming.defence import Defence, earns_marks, with_verdicts
from jaxuq.scoring.reasons import EMPTY, UNLIKE_TRAINING, UNSEEN_QUESTION
from jaxuq.scoring.settings import Settings
from jaxuq.scoring.token_vectors import TokenVectors
from jaxuq.tables.scale_book import ScaleBook

_ANSWERS_AT_ONCE = 4096
# Ensembles stay loaded up to this size together, and the latest one whatever its size.
_MOST_LOADED_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Group:
    """The questions that share one ensemble.

    Attributes:
        load: Gives the ensemble, which may lie on disk until then.
        fitted: The method's arrays, for each target.
        word_rarity: How rare each word is in the training answers; see `novelty`.
        defence: Tells gamed answers from honest ones. None where that is turned off.
    """

    questions: list[str]
    levels: SharedLevels
    load: Callable[[], text.TextEnsemble]
    fitted: list[State]
    word_rarity: State
    defence: Defence | None = None


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """Everything but the calibration rows.

    Attributes:
        origin: The encoder's name and revision, the preset, and the rows used.
        classes: The softmax head's outputs for each target.
    """

    method_name: str
    settings: Settings
    origin: dict[str, Any]
    scales: ScaleBook
    has_references: bool
    backbone: text.Backbone
    shape: text.BatchShape
    classes: int
    groups: list[Group]
    _loaded: dict[Any, text.TextEnsemble] = field(default_factory=dict, init=False)

    @property
    def method(self) -> Method:
        return METHODS[self.method_name]

    def predict(self, answers: Answers, precision: str = "float32") -> Prediction:
        """`[row, target]`. Duplicate answers are read once."""
        distinct, places = answers.distinct()
        parts, rows = [], []
        for group, block in self._blocks(distinct):
            own = distinct.take(block)
            encoded = self.encode(own, precision)
            parts.append(self.predict_encoded(group, own, encoded, np.arange(len(own)), precision))
            rows.append(block)
        unseen = np.flatnonzero(~np.isin(distinct.questions, list(self.scales)))
        like = parts[0] if parts else self.predict(self._blank_answer())
        parts.append(_unscored(like, len(unseen), UNSEEN_QUESTION))
        return in_row_order(parts, [*rows, unseen]).rows(places)

    def encode(self, answers: Answers, precision: str = "float32") -> text.EncodedAnswers:
        return text.encode(
            self.backbone,
            *answers.lists(),
            shape=self.shape,
            cache_megabytes=self.settings.cache_megabytes,
            precision=precision,
        )

    def predict_encoded(
        self,
        group: Group,
        answers: Answers,
        encoded: text.EncodedAnswers,
        rows: np.ndarray,
        precision: str = "float32",
    ) -> Prediction:
        """`[row, target]` for some `rows` of one group, with the reasons that force a review."""
        by_target = self.member_outputs(group, answers, encoded, rows, precision=precision)
        predictions = []
        for state, by_question in zip(group.fitted, by_target, strict=True):
            parts = [self.method.predict(state, outputs) for outputs in by_question]
            predictions.append(in_row_order(parts, [outputs.rows for outputs in by_question]))
        unusual = novelty(group.word_rarity, encoded.windows, self.backbone.tokenizer)[rows]
        empty = [not any(map(str.isalnum, answer)) for answer in answers.texts[rows]]
        forced = np.where(empty, EMPTY, np.where(unusual > 1, UNLIKE_TRAINING, ""))
        prediction = replace(stack_targets(predictions), novelty=unusual, forced=forced)
        if group.defence is None:
            return prediction
        # An answer with the lowest score has gained nothing, however it was written.
        earning = np.flatnonzero(earns_marks(prediction))
        suspects = answers.take(rows[earning])
        questions = [group.questions.index(question) for question in suspects.questions]
        vectors = self.token_vectors(group, answers, encoded, precision).marked(rows[earning])
        verdicts = list(map(group.defence.judge, suspects.texts, questions, vectors))
        return with_verdicts(prediction, earning, verdicts)

    def token_vectors(
        self,
        group: Group,
        answers: Answers,
        encoded: text.EncodedAnswers,
        precision: str = "float32",
    ) -> TokenVectors:
        ensemble, megabytes = partial(self._ensemble, group), self.settings.cache_megabytes
        return TokenVectors(self.backbone, ensemble, answers, encoded, megabytes, precision)

    def member_outputs(
        self,
        group: Group,
        answers: Answers,
        encoded: text.EncodedAnswers,
        rows: np.ndarray,
        scores: np.ndarray | None = None,
        *,
        members: int | None = None,
        precision: str = "float32",
    ) -> list[list[MemberOutputs]]:
        """`[target][question]`. With `scores`, each holds only the rows that have one.

        Only the first `members` run, by default all.
        """
        heads = None
        if members != 0:
            heads = self._run_members(group, encoded, rows, members, precision)
        questions, texts = answers.questions[rows], answers.texts[rows]
        unusual = novelty(group.word_rarity, encoded.windows, self.backbone.tokenizer)[rows]
        similar = similar_rows(group.word_rarity, unusual)
        vectors = self.token_vectors(group, answers, encoded)
        by_target: list[list[MemberOutputs]] = []
        for target, unit_scales in enumerate(group.levels.unit_scales):
            human = np.zeros(len(rows)) if scores is None else scores[rows, target]
            by_target.append([])
            for question, unit_scale in zip(group.questions, unit_scales, strict=True):
                own = np.flatnonzero((questions == question) & ~np.isnan(human))
                if own.size:
                    outputs = MemberOutputs(
                        _select(heads, own, target, unit_scale.classes),
                        own,
                        target,
                        unit_scale,
                        texts[own].tolist(),
                        unit_scale.scale.index(human[own]),
                        similar[own],
                        answers.take(rows[own]).lists()[1],
                        None if encoded.hidden is None else partial(vectors.marked, rows[own]),
                    )
                    by_target[-1].append(outputs)
        return by_target

    def predict_members(self, answers: Answers) -> np.ndarray:
        """Means and variances, `[2, member, row, target]`. NaN where a question has no member."""
        parts = []
        for group, block in self._blocks(answers):
            own = answers.take(block)
            by_target = self.member_outputs(group, own, self.encode(own), np.arange(len(own)))
            for state, by_question in zip(group.fitted, by_target, strict=True):
                for outputs in by_question:
                    moments = np.array(self.method.member_moments(state, outputs))
                    parts.append((moments, block[outputs.rows], outputs.target))
        members = max((moments.shape[1] for moments, _, _ in parts), default=1)
        found = np.full((2, members, len(answers), len(self.groups[0].fitted)), np.nan)
        for moments, rows, target in parts:
            found[:, : moments.shape[1], rows, target] = moments
        return found

    def _run_members(
        self,
        group: Group,
        encoded: text.EncodedAnswers,
        rows: np.ndarray,
        members: int | None,
        precision: str,
    ) -> Heads:
        ensemble = self._ensemble(group)
        if members is not None and members < ensemble.members:
            ensemble = ensemble.take(np.arange(members))
        apply = partial(text.apply, ensemble, encoded, rows=rows, precision=precision)
        if not self.method.samples_dropout:
            return apply()
        samples = [apply(dropout_seed=seed) for seed in range(self.settings.dropout_samples)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *samples)

    def _ensemble(self, group: Group) -> text.TextEnsemble:
        ensemble = self._loaded.pop(group.load, None)
        if ensemble is None:
            # Room is made first. The groups of one model are all of one size.
            for key, oldest in list(self._loaded.items()):
                if (len(self._loaded) + 1) * oldest.nbytes > _MOST_LOADED_BYTES:
                    self._loaded.pop(key, None)
            ensemble = group.load()
        self._loaded[group.load] = ensemble
        return ensemble

    def _blocks(self, answers: Answers) -> Iterator[tuple[Group, np.ndarray]]:
        if self.has_references != (answers.references is not None):
            trained = "with" if self.has_references else "without"
            raise InputError(f"The model was trained {trained} references, and must be used so.")
        for group in self.groups:
            rows = np.flatnonzero(np.isin(answers.questions, group.questions))
            for start in range(0, len(rows), _ANSWERS_AT_ONCE):
                yield group, rows[start : start + _ANSWERS_AT_ONCE]

    def _blank_answer(self) -> Answers:
        """Its prediction shows which fields this method has, where no answer can be scored."""
        references = [""] if self.has_references else None
        return Answers.read([""], self.groups[0].questions[:1], references)


def in_row_order(parts: list[Prediction], rows: list[np.ndarray]) -> Prediction:
    """Join predictions of the given row numbers, which together cover all rows."""
    return concatenate_rows(parts).rows(np.argsort(np.concatenate(rows)))


def _select(heads: Heads | None, rows: np.ndarray, target: int, classes: np.ndarray) -> Heads:
    """One question's answers and levels, for one target."""
    if heads is None:
        return Heads(*[np.empty((0, len(rows)))] * 4)
    mean, log_variance, logits = (part[:, rows, target].astype(float) for part in heads[:3])
    logits = logits[..., classes] if logits.size else logits
    return Heads(mean, log_variance, logits, heads.features[:, rows])


def _unscored(like: Prediction, rows: int, reason: str) -> Prediction:
    """Rows of NaN with the fields of `like`."""
    arrays = {name: np.full((rows, *a.shape[1:]), np.nan) for name, a in like.arrays().items()}
    return Prediction(**arrays | {"forced": np.full(rows, reason)})
