"""`explain`: check the input, predict, take words out, and find marked answers that are alike."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from jaxuq.core import InputError, Prediction, Scale, check_number
from jaxuq.scoring.answers import Answers, score_values
from jaxuq.scoring.explanation.key_elements import find_key_elements
from jaxuq.scoring.explanation.record import (
    ExplainedScore,
    Explanation,
    KeyElement,
    SimilarAnswer,
    WordEffect,
)
from jaxuq.scoring.explanation.removal import Removals, remove_words
from jaxuq.scoring.scorer import Scorer, Strings
from jaxuq.tables.copies import answer_key

logger = logging.getLogger(__name__)

_WORDS_EACH_WAY = 5
# In steps of the scale. Less than this would be shown as 0.00.
_LEAST_EFFECT = 0.005
# Nearly any word moves a score a little. Under this share of the largest effect, none is named.
_LEAST_SHARE = 0.2
_ANSWERS_AT_ONCE = 16
_SECONDS_BETWEEN_LINES = 20
SIMILAR_ANSWERS = 3
_GRAM_SIZES = (2, 4)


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
    """For each answer: its level probabilities, telling words, key elements and similar answers.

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
    key_elements = _key_elements(scorer, answers)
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
            key_elements=key_elements.get(row, []),
        )
        for row, removals in enumerate(_all_removals(scorer, answers, prediction, effort))
    ]
    return [explanations[place] for place in places]


def _key_elements(scorer: Scorer, answers: Answers) -> dict[int, list[KeyElement]]:
    """By row, for the answers whose question has a rubric."""
    found: dict[int, list[KeyElement]] = {}
    for name, question in scorer.questions_.items():
        if question.rubric and (rows := np.flatnonzero(answers.questions == name).tolist()):
            texts = answers.texts[rows].tolist()
            each = find_key_elements(scorer.model_.backbone, question.rubric, texts)
            found.update(zip(rows, each, strict=True))
    return found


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


def similar_answers(
    scorer: Scorer, answers: Answers, marked: Answers, marked_scores: ArrayLike
) -> list[list[SimilarAnswer]]:
    """For each answer, a few marked answers to the same question, the nearest first.

    Similarity is the cosine between runs of characters, with rare runs weighted up. That needs no
    word list, forgives spelling, and does not have the encoder read the whole training table.
    """
    targets, scale_of = scorer.targets_, scorer._scale_of
    if (marked.references is None) != (answers.references is None) and not any(answers.questions):
        raise InputError("Give `references` and `marked_references` together, or neither.")
    scores = score_values(marked_scores, marked.questions, targets, scale_of)

    def described(rows: list[int], similarity: float) -> SimilarAnswer:
        row, given = rows[0], {}
        for name, score, scale_for in zip(targets, scores[row].tolist(), scale_of, strict=True):
            if not np.isnan(score):
                scale = scale_for(marked.questions[row])
                given[name] = scale.written([score])[0] if scale else score
        return SimilarAnswer(marked.texts[row], rows, given, similarity)

    # By question, the rows with one text and the same scores.
    alike: dict[str, dict[tuple[str, str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, question in enumerate(_questions(marked)):
        if not np.isnan(scores[row]).all():
            alike[question][answer_key(marked.texts[row]), str(scores[row].tolist())].append(row)
    asked = defaultdict(list)
    for row, question in enumerate(_questions(answers)):
        asked[question].append(row)
    found: list[list[SimilarAnswer]] = [[] for _ in range(len(answers))]
    for question in asked.keys() & alike.keys():
        # The commonest first, so that it wins among texts that are equally near.
        groups = sorted(alike[question].values(), key=len, reverse=True)
        known = [marked.texts[rows[0]] for rows in groups]
        similarities = _similarities(answers.texts[asked[question]].tolist(), known)
        for row, near in zip(asked[question], similarities, strict=True):
            nearest = np.argsort(-near, kind="stable")[:SIMILAR_ANSWERS]
            found[row] = [described(groups[at], float(near[at])) for at in nearest if near[at] > 0]
    return found


def _questions(answers: Answers) -> list[str]:
    """Without a question column, the reference is all that tells one question from another."""
    if answers.references is None or any(answers.questions):
        return answers.questions.tolist()
    return list(map(answer_key, answers.references))


def _similarities(texts: list[str], known: list[str]) -> Iterator[np.ndarray]:
    # Hashed, so that the runs that no marked answer has still count against a match.
    grams = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=_GRAM_SIZES,
        preprocessor=answer_key,
        n_features=1 << 18,
        alternate_sign=False,
        norm=None,
    )
    vectorizer = make_pipeline(grams, TfidfTransformer(sublinear_tf=True))
    columns = vectorizer.fit_transform(known).T.tocsr()
    for vector in vectorizer.transform(texts):
        yield (vector @ columns).toarray()[0].round(9).clip(max=1)
