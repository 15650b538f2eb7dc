"""What each word does to a score, found by scoring the answer again without it.

The model is only asked for predictions, so this holds for every method and encoder.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.explanation.words import Span, find_words, without
from jaxuq.scoring.model import ScoringModel

# What is read for one answer at an effort of 1. It covers every word of about 50.
TOKENS_AN_ANSWER = 3000
_SCREENING_SHARE = 1 / 3
_LEAST_TESTED = 3
_SPECIAL_TOKENS = 2
# The most texts that packing puts in one row of a batch.
_TEXTS_A_ROW = 24
# Where dropout stays on: how often an answer is read again, and the deviations that are no chance.
_REPEATS, _BEYOND_NOISE = 5, 3

Words = dict[str, list[Span]]


class Removals(NamedTuple):
    """One answer's tests.

    Attributes:
        words: All its different words, and where they stand.
        tested: Those that were taken out, each in turn.
        effects: `[tested, target]`: the mean score with the word, less that without it.
        scores: `[tested, target]`: the score without it.
        noise: `[target]`: an effect up to this may be chance.
    """

    words: Words
    tested: list[str]
    effects: np.ndarray
    scores: np.ndarray
    noise: np.ndarray


def remove_words(
    model: ScoringModel, answers: Answers, prediction: Prediction, effort: float
) -> list[Removals]:
    """`prediction` is `[row, target]`, of the answers as they are."""
    model = _for_altered_answers(model)
    scored = ~np.isnan(prediction.mean).all(axis=1)
    words = [find_words(text) if ok else {} for text, ok in zip(answers.texts, scored, strict=True)]
    tested = _choose_words(model, answers, words, effort * TOKENS_AN_ANSWER)
    shortened = [
        [without(text, spans[word]) for word in chosen]
        for text, spans, chosen in zip(answers.texts, words, tested, strict=True)
    ]
    means, noise = prediction.mean, np.zeros_like(prediction.mean)
    if model.method.samples_dropout:
        means, noise = _mean_and_noise(model, answers)
    return [
        Removals(words[row], tested[row], means[row] - found.mean, found.score, noise[row])
        for row, found in enumerate(_predict_each(model, answers, shortened))
    ]


def _for_altered_answers(model: ScoringModel) -> ScoringModel:
    """It gives the same scores sooner: it packs single words closely, and looks for no gaming."""
    roomy = replace(model.geometry, slots=max(model.geometry.slots, _TEXTS_A_ROW))
    groups = [replace(group, defence=None) for group in model.groups]
    # A copy shares the ensembles that are loaded, which `replace` would load again.
    quick = copy.copy(model)
    vars(quick).update(geometry=roomy, groups=groups)
    return quick


def _choose_words(
    model: ScoringModel, answers: Answers, words: list[Words], budget: float
) -> list[list[str]]:
    """Every word where the budget allows, and otherwise those that stand out when scored alone.

    A word alone costs a few tokens to read, and the answer without it costs all of them.
    """
    texts, references = answers.lists()
    frames = _SPECIAL_TOKENS + _token_counts(model, references or [""] * len(texts))
    readings = frames + _token_counts(model, texts)
    least_room = model.geometry.length / model.geometry.slots
    longest_first, screened, counts = [], [], []
    for own, frame, reading in zip(words, frames, readings, strict=True):
        ordered = sorted(own, key=lambda word: -len(word) * len(own[word]))
        left, alone = budget - reading, []
        if len(ordered) * reading > left:
            spent = np.cumsum(np.maximum(frame + _token_counts(model, ordered), least_room))
            spent = spent[spent <= _SCREENING_SHARE * budget]
            left, alone = left - spent.max(initial=0), ordered[: len(spent)]
        longest_first.append(ordered)
        screened.append(alone)
        counts.append(max(int(left // reading), _LEAST_TESTED))
    chosen = []
    for row, found in enumerate(_predict_each(model, answers, screened)):
        best = [screened[row][index] for index in _most_unusual_first(found)]
        chosen.append([*best, *longest_first[row][len(best) :]][: counts[row]])
    return chosen


def _most_unusual_first(found: Prediction) -> np.ndarray:
    """By the distance from the middling word, on any target and in the steps of its scale."""
    if not len(found):
        return np.zeros(0, int)
    assert found.levels is not None
    means = np.nan_to_num(found.mean / (found.levels[..., 1] - found.levels[..., 0]))
    return np.argsort(-np.abs(means - np.median(means, axis=0)).max(axis=1), kind="stable")


def _mean_and_noise(model: ScoringModel, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """Each reading draws other dropout masks. The spaces keep the copies from being read as one."""
    copies = [[text + " " * count for count in range(_REPEATS)] for text in answers.texts]
    means = np.array([found.mean for found in _predict_each(model, answers, copies)])
    return means.mean(axis=1), _BEYOND_NOISE * means.std(axis=1, ddof=1)


def _predict_each(
    model: ScoringModel, answers: Answers, texts: Sequence[Sequence[str]]
) -> list[Prediction]:
    """For each answer, other texts with its question and reference. All share their batches."""
    counts = list(map(len, texts))
    owners = answers.take(np.repeat(np.arange(len(answers)), counts))
    flat = np.array([text for own in texts for text in own], object)
    found = model.predict(Answers(flat, owners.questions, owners.references))
    ends = np.cumsum(counts)
    return [found.rows(slice(end - count, end)) for end, count in zip(ends, counts, strict=True)]


def _token_counts(model: ScoringModel, texts: list[str]) -> np.ndarray:
    return np.array([len(ids) for ids in model.backbone.tokenizer.ids(texts)], int)
