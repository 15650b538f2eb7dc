"""What each word does to a score, found by scoring the answer again without it.

The model is only asked for predictions, so this holds for every method and encoder. Words are found
in any script.
"""

import copy
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.explanation.record import Span
from jaxuq.scoring.model import ScoringModel

# What is read for one answer at an effort of 1. It covers every word of about 50.
TOKENS_AN_ANSWER = 3000
_SCREENING_SHARE = 1 / 3
_LEAST_TESTED = 3
_SPECIAL_TOKENS = 2
# The most texts that packing puts in one row of a batch.
_TEXTS_A_ROW = 24
# Where dropout stays on: the standard errors that are no chance.
_BEYOND_NOISE = 3

Words = dict[str, list[Span]]

# A text is spelt in kinds of character, one letter each, and words are found in that spelling.
_KIND_BY_NAME = {
    "CJK": "h",
    "IDEOGRAPHIC": "h",
    "HIRAGANA": "i",
    "KATAKANA": "k",
    "HALFWIDTH KATAKANA": "k",
    **dict.fromkeys(("THAI", "LAO", "KHMER", "MYANMAR"), "t"),
}
_KIND_BY_CHARACTER = {
    "'": "'",
    "’": "'",
    ".": ".",
    ",": ".",
    "-": "-",
    "\u200c": "m",
    "\u200d": "m",
}
_SPACED = r"(?:(?<![wd])-(?=d))?[wd](?:[wdm]|'(?=w)|(?<=d)\.(?=d))*|sm*"
# With no dictionary, Thai and its neighbours are cut every few letters, and Chinese at each.
_WORD = re.compile(rf"{_SPACED}|(?:tm*){{1,4}}|hm*")
# Japanese changes script at most of its word boundaries.
_JAPANESE_WORD = re.compile(rf"{_SPACED}|(?:tm*){{1,4}}|h[hm]*|i[im]*|k[km]*")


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
        assert prediction.epistemic is not None
        # An effect is the difference of two means over samples, which have masks of their own.
        noise = _BEYOND_NOISE * np.sqrt(2 * prediction.epistemic / model.settings.dropout_samples)
    return [
        Removals(words[row], tested[row], means[row] - found.mean, found.score, noise[row])
        for row, found in enumerate(_predict_each(model, answers, shortened))
    ]


def _for_altered_answers(model: ScoringModel) -> ScoringModel:
    """It gives the same scores sooner: it packs single words closely, and looks for no gaming."""
    roomy = replace(model.shape, slots=max(model.shape.slots, _TEXTS_A_ROW))
    groups = [replace(group, defence=None) for group in model.groups]
    # A copy shares the ensembles that are loaded, which `replace` would load again.
    quick = copy.copy(model)
    vars(quick).update(shape=roomy, groups=groups)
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
    least_room = model.shape.length / model.shape.slots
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


def find_words(text: str) -> Words:
    """Each different word, as first written, and everywhere that it stands.

    >>> find_words("It isn't -2.5; it is x+1.")
    ... # doctest: +NORMALIZE_WHITESPACE
    {'It': [(0, 2), (15, 17)], "isn't": [(3, 8)], '-2.5': [(9, 13)], 'is': [(18, 20)],
     'x': [(21, 22)], '+': [(22, 23)], '1': [(23, 24)]}
    >>> list(find_words("水蒸気がコップで冷えた。")), list(find_words("水变冷"))
    (['水蒸気', 'が', 'コップ', 'で', '冷', 'えた'], ['水', '变', '冷'])
    """
    kinds = "".join(map(_kind, text))
    pattern = _JAPANESE_WORD if "i" in kinds or "k" in kinds else _WORD
    spellings: dict[str, str] = {}
    words: Words = {}
    for found in pattern.finditer(kinds):
        word = text[found.start() : found.end()]
        first = spellings.setdefault(unicodedata.normalize("NFC", word).casefold(), word)
        words.setdefault(first, []).append(found.span())
    return words


def without(text: str, spans: Iterable[Span]) -> str:
    """As a person would delete them: a word takes one of its spaces with it.

    >>> without("Not hot, not cold (not)", find_words("Not hot, not cold (not)")["Not"])
    'hot, cold ()'
    """
    for start, end in sorted(spans, reverse=True):
        before, after = text[:start], text[end:]
        if before.endswith(" ") and not after[:1].isalnum():
            before = before[:-1]
        elif not before[-1:].strip():
            after = after.removeprefix(" ")
        text = before + after
    return text


@cache
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "L":
        name = unicodedata.name(character, "")
        return next((kind for start, kind in _KIND_BY_NAME.items() if name.startswith(start)), "w")
    by_category = {"M": "m", "N": "d", "S": "s"}.get(category[0], " ")
    return _KIND_BY_CHARACTER.get(character, by_category)
