"""`explain`: check the input, predict, take words out, and find marked answers that are alike."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core import InputError, Prediction, Scale, check_number
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.explanation.record import ExplainedScore, Explanation, SimilarAnswer, WordEffect
from jaxuq.scoring.explanation.removal import Removals, remove_words
from jaxuq.scoring.explanation.similar import similar_answers
from jaxuq.scoring.scorer import Scorer, Strings

logger = logging.getLogger(__name__)

_WORDS_EACH_WAY = 5
# In steps of the scale. Less than this would be shown as 0.00.
_LEAST_EFFECT = 0.005
# Nearly any word moves a score a little. Under this share of the largest effect, none is named.
_LEAST_SHARE = 0.2
_ANSWERS_AT_ONCE = 16
_SECONDS_BETWEEN_LINES = 20


def explain(
    scorer: Scorer,
    texts: Strings,
    *,
    questions: Strings | None = None,
    references: Strings | None = None,
    marked_texts: Strings | None = None,
    marked_scores: ArrayLike | None = None,
    marked_questions: Strings | None = None,
    marked_references: Strings | None = None,
    effort: float = 1.0,
) -> list[Explanation]:
    """For each answer: its level probabilities, the words that moved it, and similar answers.

    Args:
        marked_texts: Answers that people marked, with the other `marked_` arguments as in `fit`.
            A model holds no answer's text, so without them no similar answers are given.
        effort: Multiplies the work allowed for one answer. At 1, every word of an answer of about
            50 is tested, and the most promising ones of a longer answer.
    """
    if not isinstance(scorer, Scorer):
        raise InputError(
            f"Only a Scorer's scores can be explained, not a {type(scorer).__name__}'s."
        )
    effort = check_number("`effort`", effort, 0.01, 1000.0)
    answers, places = scorer._answers(texts, questions, references).distinct()
    similar: list[list[SimilarAnswer]] = [[] for _ in range(len(answers))]
    if marked_texts is not None or marked_scores is not None:
        if marked_texts is None or marked_scores is None:
            raise InputError("`marked_texts` and `marked_scores` go together.")
        if marked_questions is None and any(answers.questions):
            raise InputError("The model was trained by question, so give `marked_questions` too.")
        marked = scorer._answers(marked_texts, marked_questions, marked_references)
        similar = similar_answers(scorer, answers, marked, marked_scores)
    prediction = scorer.model_.predict(answers)
    explanations = [
        Explanation(
            text=answers.texts[row],
            question=str(answers.questions[row]),
            reference=None if answers.references is None else answers.references[row],
            targets=_explained_scores(scorer, answers.questions[row], prediction, row, removals),
            forced="" if prediction.forced is None else str(prediction.forced[row]),
            word_count=len(removals.words),
            words_tested=len(removals.tested),
            similar=similar[row],
        )
        for row, removals in enumerate(_all_removals(scorer, answers, prediction, effort))
    ]
    return [explanations[place] for place in places]


def _all_removals(
    scorer: Scorer, answers: Answers, prediction: Prediction, effort: float
) -> list[Removals]:
    found: dict[int, Removals] = {}
    # A question at a time, so that each ensemble is loaded once.
    order = np.argsort(answers.questions, kind="stable")
    at_once, last_line = max(int(_ANSWERS_AT_ONCE / max(effort, 1)), 1), time.monotonic()
    for start in range(0, len(order), at_once):
        rows = order[start : start + at_once]
        with _without_warnings_of_reading():
            each = remove_words(scorer.model_, answers.take(rows), prediction.rows(rows), effort)
        found.update(zip(rows.tolist(), each, strict=True))
        if len(found) < len(order) and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            logger.info(f"Explained {len(found):,} of {len(order):,} different answers.")
    return [found[row] for row in range(len(order))]


@contextmanager
def _without_warnings_of_reading() -> Iterator[None]:
    """They were given for the answers themselves, and would come again for every altered copy."""
    reading, drop = logging.getLogger("jaxuq.text.windows"), lambda record: False
    reading.addFilter(drop)
    try:
        yield
    finally:
        reading.removeFilter(drop)


def _explained_scores(
    scorer: Scorer, question: str, prediction: Prediction, row: int, removals: Removals
) -> dict[str, ExplainedScore]:
    assert prediction.probabilities is not None
    explained = {}
    for target, name in enumerate(scorer.targets_):
        if not np.isnan(prediction.score[row, target]):
            scale = scorer.scales_[question][target]
            chances = prediction.probabilities[row, target, : scale.count].tolist()
            explained[name] = ExplainedScore(
                score=scale.written([prediction.score[row, target]])[0],
                mean=float(prediction.mean[row, target]),
                probabilities=dict(zip(scale.written(scale.levels), chances, strict=True)),
                words=_named_words(removals, target, scale),
            )
    return explained


def _named_words(removals: Removals, target: int, scale: Scale) -> list[WordEffect]:
    effects, scores = removals.effects[:, target], scale.written(removals.scores[:, target])
    largest = np.abs(effects).max(initial=0)
    least = max(_LEAST_EFFECT * scale.step, _LEAST_SHARE * largest, removals.noise[target])
    order = np.argsort(-np.abs(effects), kind="stable")
    raised, lowered = (order[sign * effects[order] > least][:_WORDS_EACH_WAY] for sign in (1, -1))
    named = []
    for at in order[np.isin(order, [*raised, *lowered])]:
        word = removals.tested[at]
        named.append(WordEffect(word, removals.words[word], float(effects[at]), scores[at]))
    return named
