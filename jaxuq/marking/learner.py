"""The model of the rounds. It is refitted in a second, and tested on every mark without that mark.

A Gaussian process for each question gives evidence for each level. The kinds of evidence are
stacked on all questions' leave-one-out predictions, so the model is not overconfident. Its risks
are then recalibrated by how its last ones turned out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv, solve
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import expit, log_expit, log_softmax, logit, softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from jaxuq.marking.rounds import AUDIT, UNMARKED, Progress

# Memory grows with the square of a group's size, and time with its cube.
_LARGEST_GROUP = 4000
_SHARE_OF_ENCODER, _SHARE_OF_LENGTH = 0.25, 0.1
_SHARE_OF_MATCHES = 0.6
_LEAST_ANSWERS_A_PHRASE = 5
_LETTERS = HashingVectorizer(
    analyzer="char", ngram_range=(3, 6), binary=True, alternate_sign=False, dtype=np.float32
)
# Terse answers are marked consistently, and long ones are not. The marks choose the blend.
_NOISES = (0.1, 1.0)
# For the kinds of evidence in `_evidence`: the weight before any mark, and whether it may be
# negative. Left out of a mean, a mark pulls it the other way, which must not pass for a signal.
_PRIOR_WEIGHTS = np.array([0.5, 0.5, 0.2, 0.5, 0.5, 0.2, 0.3, 0.3, 0.2, 0, 0, 0, 0, 0])
_BOUNDS = [(0, None)] * 9 + [(None, None)] * 5
_PRIOR_PRECISION = 2.0
_KEY_PHRASES, _FOLDS, _LEAST_MARKS_FOR_PHRASES = 600, 5, 50
# How far the shift and the slope of the log-odds usually are from 0 and 1.
_PLATT_SPREADS = np.array([0.15, 0.08])


class Group(NamedTuple):
    """Answers to one question that learn from each other's marks.

    Attributes:
        similarity: `[answer, answer]`: a kernel, with 1 for the same words.
        phrases: `[answer, phrase]`: 1 where the answer has that run of letters.
        hints: `[answer, hint]`: what may go with a high score before anything is marked: being
            like the other answers, being like the reference, and covering the rubric. Each has a
            mean of 0 in the group.
    """

    answers: np.ndarray
    similarity: np.ndarray
    phrases: csr_matrix
    hints: np.ndarray


def group_answers(
    questions: np.ndarray,
    texts: Sequence[str],
    vectors: np.ndarray,
    references: np.ndarray | None,
    matches: np.ndarray | None = None,
    coverage: np.ndarray | None = None,
) -> list[Group]:
    """The arrays are those of `exam_vectors`. An exam may lack any but the answers' `vectors`."""
    groups = []
    for question in np.unique(questions):
        of_question = np.flatnonzero(questions == question)
        # Neighbours in the alphabet stay together, as variants of one short answer are.
        of_question = of_question[np.argsort([_plain(texts[a]) for a in of_question.tolist()])]
        for answers in np.array_split(of_question, -(-len(of_question) // _LARGEST_GROUP)):
            own = vectors[answers].astype(np.float32)
            plain = [_plain(texts[answer]) for answer in answers]
            letters = _LETTERS.transform(plain)
            similarity = _similarity(plain, letters, own)
            if matches is not None:
                similarity *= 1 - _SHARE_OF_MATCHES
                similarity += _SHARE_OF_MATCHES * _alike_in_phrases(matches[answers])
            runs, counts = np.unique(letters.indices, return_counts=True)
            phrases = letters[:, runs[counts >= _LEAST_ANSWERS_A_PHRASE]].sign()
            like_reference = np.zeros(len(answers))
            if references is not None:
                like_reference = (normalize(own) * normalize(references[answers])).sum(axis=1)
            covers = np.zeros(len(answers)) if coverage is None else coverage[answers]
            hints = np.column_stack([similarity.mean(axis=1), like_reference, covers])
            hints = (hints - hints.mean(axis=0)) / (hints.std(axis=0) + 1e-3)
            groups.append(Group(answers, similarity, phrases, hints))
    return groups


def _similarity(plain: list[str], letters: csr_matrix, vectors: np.ndarray) -> np.ndarray:
    """Runs of letters read misspellings and key phrases, and the encoder reads synonyms."""
    embeddings = normalize(vectors - vectors.mean(axis=0))
    lengths = np.log([len(text) + 5 for text in plain], dtype=np.float32)
    similarity = (1 - _SHARE_OF_ENCODER - _SHARE_OF_LENGTH) * (letters @ letters.T).toarray()
    similarity += _SHARE_OF_ENCODER * embeddings @ embeddings.T
    similarity += _SHARE_OF_LENGTH * np.exp(-np.square(lengths[:, None] - lengths) / 2)
    return similarity


def _alike_in_phrases(matches: np.ndarray) -> np.ndarray:
    """Squared, so that a phrase counts where an answer has it, and little where it comes near."""
    features = np.square(matches.astype(np.float32).clip(min=0))
    features = normalize((features - features.mean(axis=0)) / (features.std(axis=0) + 0.02))
    return features @ features.T


def _plain(text: str) -> str:
    """Signs count as words, since they tell -1 from 1 and x<y from x>y."""
    words = re.findall(r"\w+|[^\w\s.,;:!?'\"]", text.casefold())
    return f" {' '.join(words)} ".ljust(3)


@dataclass(frozen=True, eq=False)
class Learner:
    """`levels` is the number of levels on each answer's scale."""

    groups: list[Group]
    levels: np.ndarray

    def chances(self, marks: np.ndarray) -> np.ndarray:
        """`[answer, level]`: how likely the marker is to give each level."""
        evidence = np.zeros((len(marks), self.levels.max(), len(_PRIOR_WEIGHTS)), np.float32)
        for group in self.groups:
            levels = self.levels[group.answers[0]]
            evidence[group.answers, :levels] = _evidence(group, marks[group.answers], levels)
        off_scale = np.where(np.arange(self.levels.max()) < self.levels[:, None], 0, -np.inf)
        marked = marks != UNMARKED
        weights = _fit_stacking(evidence[marked], off_scale[marked], marks[marked])
        return softmax(evidence @ weights + off_scale, axis=1)


def _evidence(group: Group, marks: np.ndarray, levels: int) -> np.ndarray:
    """`[answer, level, kind]`. No marked answer's evidence comes from its own mark."""
    marked = marks != UNMARKED
    given = marks[:, None] == np.arange(levels)
    heights = np.linspace(0, 1, levels)

    def nearness(shares: np.ndarray) -> np.ndarray:
        """Levels are in order, so those near the expected one are likelier."""
        return -np.square(heights - (shares @ heights + 0.5)[:, None]) * 2 * (levels - 1)

    kinds, targets = [], given[marked] - 1 / levels
    for noise in _NOISES:
        shares, variance = _regress(group.similarity, marked, targets, noise)
        kinds += [shares, shares / np.sqrt(variance)[:, None], nearness(shares)]
    if marked.sum() >= _LEAST_MARKS_FOR_PHRASES:
        shares = _regress_on_key_phrases(group, np.flatnonzero(marked), targets, heights)
    kinds += [shares, nearness(shares)]
    kinds.append(np.log(given.sum(axis=0) - given + 0.5))
    kinds += [heights * hint[:, None] for hint in group.hints.T]
    kinds += [np.broadcast_to(shape, given.shape) for shape in (heights, abs(2 * heights - 1))]
    return np.stack(kinds, axis=-1)


def _regress(
    similarity: np.ndarray, marked: np.ndarray, targets: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each answer's predictive means and variance, which leave one out where it is marked."""
    means, variance = np.zeros((len(marked), targets.shape[1])), np.full(len(marked), 2 + noise)
    if marked.any():
        kernel = similarity[:, marked] + np.float32(1)  # The constant learns the question's mean.
        precision = inv(kernel[marked] + noise * np.eye(marked.sum()))
        weights, own = precision @ targets, precision.diagonal()
        means[marked], variance[marked] = targets - weights / own[:, None], 1 / own
        others = kernel[~marked].astype(float)
        means[~marked] = others @ weights
        variance[~marked] -= (others @ precision * others).sum(axis=1)
    return means, np.maximum(variance, noise)


def _regress_on_key_phrases(
    group: Group, marked: np.ndarray, targets: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """The same, with more weight on the phrases that go with the marks, as a rubric's do.

    The marks choose the phrases, so a whole fold is left out at a time.
    """
    means = np.zeros((len(group.answers), targets.shape[1]))
    left_out = np.zeros_like(targets)
    for fold in range(_FOLDS):
        learns = np.arange(len(marked)) % _FOLDS != fold
        rows, scores = marked[learns], targets[learns] @ heights
        seen = group.phrases[rows]
        common = seen.getnnz(axis=0) / len(rows)
        telling = np.abs((scores - scores.mean()) @ seen)
        telling /= np.sqrt(common * (1 - common) * len(rows) + 3)
        key = np.argsort(-telling)[:_KEY_PHRASES]
        features = np.float32((group.phrases[:, key].toarray() - common[key]) * telling[key])
        features /= np.sqrt(np.square(features).sum(axis=1).mean()) + 1e-9
        kernel = (features @ features[rows].T + group.similarity[:, rows]) / 2 + 1
        found = kernel @ solve(kernel[rows] + np.eye(len(rows)), targets[learns], assume_a="pos")
        means += found / _FOLDS
        left_out[~learns] = found[marked[~learns]]
    means[marked] = left_out
    return means


def _fit_stacking(evidence: np.ndarray, off_scale: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """A logistic regression with one weight for each kind of evidence."""
    rows, evidence = np.arange(len(marks)), evidence.astype(float)
    observed = evidence[rows, marks].sum(axis=0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(evidence @ weights + off_scale, axis=1)
        moved = weights - _PRIOR_WEIGHTS
        gradient = np.tensordot(np.exp(logs), evidence, 2) - observed + _PRIOR_PRECISION * moved
        return _PRIOR_PRECISION / 2 * moved @ moved - logs[rows, marks].sum(), gradient

    options = {"ftol": 1e-6}
    return minimize(loss, _PRIOR_WEIGHTS, jac=True, bounds=_BOUNDS, options=options).x


class Estimates(NamedTuple):
    """The machine's score for every answer, and the chance that it is wrong.

    Attributes:
        chances: `[answer, level]`, from the model.
        raw_risks: The model's chance that `scores` is wrong, which `risks` recalibrates.
    """

    chances: np.ndarray
    scores: np.ndarray
    raw_risks: np.ndarray
    risks: np.ndarray

    def corrected_chances(self) -> np.ndarray:
        """`chances`, rescaled so that the other levels add up to `risks`."""
        is_score = np.arange(self.chances.shape[1]) == self.scores[:, None]
        others = np.where(is_score, 0, self.chances)
        others *= (self.risks / np.maximum(others.sum(axis=1), 1e-300))[:, None]
        return np.where(is_score, 1 - self.risks[:, None], others)


def estimate_scores(progress: Progress, chances: np.ndarray) -> Estimates:
    """Once an audit has fixed the scores, a newer model only says which of them to doubt."""
    scores = chances.argmax(axis=1) if progress.fixed_scores is None else progress.fixed_scores
    raw_risks = np.clip(1 - chances[np.arange(len(scores)), scores], 1e-15, 1 - 1e-9)
    shift, slope = _platt_scaling(progress)
    return Estimates(chances, scores, raw_risks, expit(shift + slope * logit(raw_risks)))


def _platt_scaling(progress: Progress) -> np.ndarray:
    """Risks that were stated before their marks came cannot flatter the model."""
    unchanged = np.array([0.0, 1.0])
    recent = [past for past in progress.rounds if past.kind == AUDIT] or progress.rounds[1:][-1:]
    if not recent:
        return unchanged
    asked, scores, risks = (
        np.concatenate([getattr(past, name) for past in recent])
        for name in ("asked", "scores", "risks")
    )
    marked = progress.marks[asked] != UNMARKED
    signs = np.where(progress.marks[asked] != scores, 1, -1)[marked]
    inputs = signs[:, None] * np.column_stack([np.ones(len(signs)), logit(risks[marked])])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        # A heavy-tailed prior: noise hardly moves the line, and a real fault moves it all the way.
        margins, moved = inputs @ line, (line - unchanged) / _PLATT_SPREADS
        spread = 3 + moved @ moved
        gradient = 5 * moved / _PLATT_SPREADS / spread - expit(-margins) @ inputs
        return 2.5 * np.log(spread) - log_expit(margins).sum(), gradient

    return minimize(loss, unchanged, jac=True, bounds=[(None, None), (0.01, None)]).x
