"""The defence of some questions: fitted on their marked answers, then asked about new ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.gaming.detector import FOLDS, HONEST, JUMBLED, UNRELATED, Detector, make_decoys
from jaxuq.scoring.gaming.lexicon import Lexicon, Phrases, Usage
from jaxuq.scoring.gaming.words import words_of
from jaxuq.scoring.reasons import JUMBLED_WORDS, PADDED, REPEATED_TEXT, UNTESTED_WORDING
from jaxuq.tables.scores import ScaleBook

_REPEATED_RUN, _ECHO, _BABBLING_WEIGHT = 4, 3, 2.5
# A word is tested if the answers that have it average this share of the question's mean mark.
_TESTED_MARK = 0.25
# Up to these lengths, any one word may decide an answer, and a denial or a hedge may.
_SHORT, _SHORT_FOR_A_REVERSAL = 4, 8
# In the order of `Signs`.
_REASONS = np.array([REPEATED_TEXT, JUMBLED_WORDS, *[PADDED] * 2, *[UNTESTED_WORDING] * 2])
_LEAST_DECOYS = 50
# Where all answers use the same few words, one new word must not count as padding.
_LEAST_SPREAD = 0.25
# From this length, equal answers are copies, and would vouch for each other's words.
_WORDS_OF_A_COPY = 8
# The encoder's vectors are held for a sample of the marked answers with this many words in all.
_MOST_WORDS_READ = 120_000


class Signs(NamedTuple):
    """Of a gamed answer. Each is one number an answer, and larger is more suspect."""

    repeated: float
    jumbled: float
    unrelated: float
    rare_words: float
    untested_reversal: float
    untested_words: float


# The share of honest answers that each sign may send to review.
_FALSE_ALARMS = Signs(
    repeated=0.001,
    jumbled=0.009,
    unrelated=0.002,
    rare_words=0.001,
    untested_reversal=0.008,
    untested_words=0.002,
)
# Weaker signs mean nothing, however regular the marked answers are.
_LEAST = Signs(
    repeated=0.35,
    jumbled=2.0,
    unrelated=15.0,
    rare_words=8.0,
    untested_reversal=1 / 25,
    untested_words=0.2,
)
# Where few answers earn marks, they may bear this many times their share of the false alarms.
_MOST_BURDEN = 5
_TAIL_SHARE, _LEAST_TAIL, _MOST_PAST_THE_LARGEST = 0.04, 10, 1.3


class Baseline(NamedTuple):
    """Of one question's marked answers: their mean mark, and how rare their words are."""

    mark: float
    rarity: float
    rarity_spread: float


def signs_of(usage: Usage, log_odds: np.ndarray, babbling: float, baseline: Baseline) -> Signs:
    """`log_odds` is the detector's, `[token, kind]`, and `babbling` is from `Phrases`."""
    rare = (rarity(usage) - baseline.rarity) / baseline.rarity_spread
    length = max(len(usage.words), 1)
    # A word that many wrong answers have is surer to be wrong than a new one.
    weights = np.log2(2 + usage.answers)
    # A long answer has more chances of an awkward stretch.
    jumbled = worst_stretch(log_odds[:, JUMBLED] - 0.5) / np.sqrt(len(log_odds) + 5)
    return Signs(
        repeated=repeated_share(usage.words),
        jumbled=jumbled + _BABBLING_WEIGHT * babbling,
        unrelated=worst_stretch(log_odds[:, UNRELATED] + 1),
        rare_words=worst_stretch(rare - 0.7),
        untested_reversal=_untested(usage.reversal_marks, baseline).any() / length,
        untested_words=weights @ _untested(usage.marks, baseline) / length,
    )


def doubt(usage: Usage, baseline: Baseline) -> float:
    """The chance that untested words make the score meaningless. It fades fast with length."""
    length = max(len(usage.words), 1)
    by_words = _untested(usage.marks, baseline).sum() / length * min(_SHORT / length, 1)
    by_reversal = _untested(usage.reversal_marks, baseline).any() * _SHORT_FOR_A_REVERSAL**2
    return float(min(by_words + by_reversal / length**2, 1))


def rarity(usage: Usage) -> np.ndarray:
    """Of each word that is long enough to say something of the topic."""
    return 1 / np.sqrt(1 + usage.answers[[len(word.encode()) > 3 for word in usage.words]])


def _untested(marks: np.ndarray, baseline: Baseline) -> np.ndarray:
    """Whether each word is one that the model has never, or hardly ever, seen earn a mark."""
    return marks < _TESTED_MARK * baseline.mark


def repeated_share(words: list[str]) -> float:
    """The share of the words that lie in a run which the answer already had, or were just said.

    >>> repeated_share("it is salt it is salt".split())
    0.5
    """
    size = min(max(len(words) // 3, 1), _REPEATED_RUN)
    echoes = [word in words[max(place - _ECHO, 0) : place] for place, word in enumerate(words)]
    seen, repeated = set(), np.array(echoes, bool)
    for start in range(len(words) - size + 1):
        run = tuple(words[start : start + size])
        if run in seen:
            repeated[start : start + size] = True
        seen.add(run)
    return float(repeated.sum() / max(len(words), 1))


def worst_stretch(evidence: np.ndarray) -> float:
    """The greatest sum of neighbouring values, so that an honest part cannot hide the rest.

    >>> worst_stretch(np.array([1.0, -3, 2, -1, 2, -1]))
    3.0
    """
    sums = np.concatenate([[0.0], np.cumsum(evidence)])
    return float((sums - np.minimum.accumulate(sums)).max())


def fit_limits(signs: np.ndarray, questions: np.ndarray, earned: float, count: int) -> np.ndarray:
    """`[question, sign]` for `count` questions.

    Args:
        signs: `[answer, sign]`, of honest answers that earned marks. Only such are ever stopped.
        earned: Their share of all answers.
    """
    limits = np.tile(np.array(_LEAST), (count, 1))
    if not len(signs):
        return limits
    rates = np.array(_FALSE_ALARMS) * min(1 / earned, _MOST_BURDEN)
    # One question among many may ask for a list, or for the same thing said three times. That
    # raises its own limits, and nobody else's.
    excess, usual = np.zeros_like(limits), np.median(signs, axis=0)
    for question in np.unique(questions):
        own = signs[questions == question]
        if len(own) < len(signs):
            excess[question] = (np.median(own, axis=0) - usual).clip(min=0)
            limits[question] = np.maximum(limits[question], own.mean(0) + 2.5 * own.std(0))
    return np.maximum(limits, _upper_quantiles(signs - excess[questions], rates) + excess)


def _upper_quantiles(values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """From an exponential tail through the largest values, as there are seldom enough to count.

    Its scale comes from their median, so a few gamed answers among the marked ones do no harm.
    """
    tail = np.sort(values, axis=0)[-max(round(_TAIL_SHARE * len(values)), _LEAST_TAIL) :]
    scale = np.median(tail - tail[0], axis=0) / np.log(2)
    quantiles = tail[0] + scale * np.log(len(tail) / len(values) / rates)
    return np.minimum(quantiles, _MOST_PAST_THE_LARGEST * tail[-1])


class Reader(Protocol):
    """Gives the encoder's vectors, `[token, width]` for each text."""

    def marked(self, rows: np.ndarray) -> Iterable[np.ndarray]: ...

    def made(self, texts: list[str], sources: np.ndarray) -> Iterable[np.ndarray]:
        """Each is read with the reference of the marked answer that it was made from."""


class Marked(NamedTuple):
    """Answers with their questions' numbers, and their marks from 0 to 1."""

    texts: Sequence[str]
    questions: np.ndarray
    marks: np.ndarray

    def take(self, rows: np.ndarray) -> "Marked":
        return Marked([self.texts[row] for row in rows], self.questions[rows], self.marks[rows])


class Verdict(NamedTuple):
    """Why an answer must go to a person, or "", and the chance that its score means nothing."""

    reason: str
    doubt: float


@dataclass(frozen=True, eq=False)
class Defence:
    """Tells gamed answers from honest ones.

    Attributes:
        detector: None where the answers are too short to have an order.
        baselines: `[question, field of Baseline]`.
        limits: `[question, field of Signs]`.
    """

    lexicon: Lexicon
    phrases: Phrases
    detector: Detector | None
    baselines: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(
        cls, marked: Marked, rows: np.ndarray, questions: int, reader: Reader, seed: int
    ) -> Self:
        """From `rows` alone. To set the limits, each is judged by parts that never saw it."""
        generator = np.random.default_rng(seed)
        rows = generator.permutation(_without_copies(marked, rows))
        marked = marked.take(rows)
        words = list(map(words_of, marked.texts))
        lexicon, phrases = Lexicon.of(words, marked.questions, marked.marks), Phrases.of(words)
        usages = list(map(lexicon.usage, words, marked.questions.tolist(), marked.marks))
        baselines = np.array([_baseline(marked, usages, question) for question in range(questions)])

        sampled = np.cumsum(list(map(len, words))).searchsorted(_MOST_WORDS_READ) + 1
        sample, rows = marked.take(np.arange(len(rows))[:sampled]), rows[:sampled]
        vectors = list(reader.marked(rows))
        detector = _fit_detector(sample, vectors, reader, rows, generator)
        earning = np.flatnonzero(sample.marks > 0)
        signs = [
            signs_of(
                usages[row],
                _log_odds(detector, vectors[row], fold=row % FOLDS),
                phrases.babbling(words[row], is_marked=True),
                Baseline(*baselines[sample.questions[row]]),
            )
            for row in earning.tolist()
        ]
        earned = len(earning) / len(rows)
        limits = fit_limits(np.array(signs), sample.questions[earning], earned, questions)
        return cls(lexicon, phrases, detector, baselines, limits)

    def judge(self, text: str, question: int, vectors: np.ndarray) -> Verdict:
        """For an answer that the model would give marks."""
        words, baseline = words_of(text), Baseline(*self.baselines[question])
        usage, babbling = self.lexicon.usage(words, question), self.phrases.babbling(words)
        signs = signs_of(usage, _log_odds(self.detector, vectors, fold=None), babbling, baseline)
        passed = _REASONS[np.array(signs) > self.limits[question]]
        return Verdict(str(passed[0]) if len(passed) else "", doubt(usage, baseline))

    def arrays(self) -> dict[str, np.ndarray]:
        detector = {} if self.detector is None else self.detector._asdict()
        tables = self.lexicon._asdict() | self.phrases._asdict()
        return tables | detector | {"habits": self.baselines, "limits": self.limits}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> Self:
        lexicon = Lexicon(*(arrays[name] for name in Lexicon._fields))
        phrases = Phrases(*(arrays[name] for name in Phrases._fields))
        weights = [arrays[name] for name in Detector._fields if name in arrays]
        detector = Detector(*weights) if weights else None
        return cls(lexicon, phrases, detector, arrays["habits"], arrays["limits"])


def _without_copies(marked: Marked, rows: np.ndarray) -> list[int]:
    firsts: dict[tuple[int, str], int] = {}
    return [
        row
        for row in np.sort(rows).tolist()
        if firsts.setdefault((marked.questions[row], marked.texts[row]), row) == row
        or len(words_of(marked.texts[row])) < _WORDS_OF_A_COPY
    ]


def _baseline(marked: Marked, usages: list[Usage], question: int) -> Baseline:
    own = np.flatnonzero(marked.questions == question)
    # The 1 is a new word's rarity, and keeps the list from being empty.
    rarities = np.concatenate([[1.0], *(rarity(usages[row]) for row in own)])
    spread = max(rarities.std(), _LEAST_SPREAD)
    return Baseline(marked.marks[own].sum() / max(len(own), 1), rarities.mean(), spread)


def _fit_detector(
    marked: Marked,
    vectors: list[np.ndarray],
    reader: Reader,
    rows: np.ndarray,
    generator: np.random.Generator,
) -> Detector | None:
    """`rows` are the reader's numbers for the `marked` answers."""
    decoys = list(make_decoys(*marked, generator))
    if len(decoys) < _LEAST_DECOYS:
        return None
    sources = np.array([decoy.source for decoy in decoys])
    read = reader.made([decoy.text for decoy in decoys], rows[sources])
    made = [
        tokens[len(tokens) * decoy.start // max(len(decoy.text), 1) :]
        for decoy, tokens in zip(decoys, read, strict=True)
    ]
    kinds = np.array([HONEST] * len(rows) + [decoy.kind for decoy in decoys])
    folds = np.concatenate([np.arange(len(rows)), sources]) % FOLDS
    return Detector.fit(vectors + made, kinds, folds, generator)


def _log_odds(detector: Detector | None, vectors: np.ndarray, fold: int | None) -> np.ndarray:
    return np.zeros((0, 3)) if detector is None else detector.log_odds(vectors, fold)


def unit_marks(scales: ScaleBook, questions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From `[row, target]` scores to one mark a row, from 0 to 1."""
    ends = {name: [scale.levels[[0, -1]] for scale in own] for name, own in scales.items()}
    lowest, highest = np.array([ends[question] for question in questions]).transpose(2, 0, 1)
    units = (scores - lowest) / (highest - lowest)
    return np.nansum(units, axis=1) / np.isfinite(units).sum(axis=1).clip(min=1)


def earns_marks(prediction: Prediction) -> np.ndarray:
    """Whether each row has more than the lowest score for any target."""
    lowest = -np.inf if prediction.levels is None else prediction.levels[..., 0]
    return np.asarray((prediction.score > lowest).any(axis=1))


def with_verdicts(
    prediction: Prediction, rows: np.ndarray, verdicts: Sequence[Verdict]
) -> Prediction:
    """For a `[row, target]` prediction. Its scores stay.

    A reason forces review, and doubt spreads its share over all levels.
    """
    forced, p_error, probabilities = prediction.forced, prediction.p_error, prediction.probabilities
    assert forced is not None
    reasons, doubts = np.full(len(prediction), "", object), np.zeros((len(prediction), 1))
    for row, verdict in zip(rows, verdicts, strict=True):
        reasons[row], doubts[row] = verdict
    prediction = replace(prediction, forced=np.where(forced == "", reasons.astype(str), forced))
    if p_error is None or probabilities is None or prediction.levels is None:
        return prediction

    on_scale = ~np.isnan(prediction.levels)
    even = on_scale / on_scale.sum(-1, keepdims=True)
    raised = p_error + doubts * (1 - even[..., 0] - p_error)
    is_the_measure = prediction.uncertainty == p_error
    return replace(
        prediction,
        p_error=raised,
        probabilities=probabilities + doubts[..., None] * (even - probabilities),
        uncertainty=np.where(is_the_measure, raised, prediction.uncertainty),
    )
