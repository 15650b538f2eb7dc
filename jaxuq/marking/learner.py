"""The model of the rounds. It is refitted in a second, and tested on every mark without that mark.

A Gaussian process for each question gives evidence for each level. How far that evidence can be
trusted is learnt from all questions' leave-one-out predictions, so it is not overconfident.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import inv, solve
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from jaxuq.marking.rounds import UNMARKED
from jaxuq.marking.similarity import Group

# Terse answers are marked consistently, and long ones are not. The marks choose the blend.
_NOISES = (0.1, 1.0)
# For the kinds of evidence in `_evidence`: the trust before any mark, and whether it may be
# negative. Left out of a mean, a mark pulls it the other way, which must not pass for a signal.
_FIRST_TRUST = np.array([0.5, 0.5, 0.2, 0.5, 0.5, 0.2, 0.3, 0.3, 0.2, 0, 0, 0, 0])
_BOUNDS = [(0, None)] * 9 + [(None, None)] * 4
_PULL = 2.0
_KEY_PHRASES, _FOLDS, _LEAST_MARKS_FOR_PHRASES = 600, 5, 50


@dataclass(frozen=True, eq=False)
class Learner:
    """`levels` is the number of levels on each answer's scale."""

    groups: list[Group]
    levels: np.ndarray

    def chances(self, marks: np.ndarray) -> np.ndarray:
        """`[answer, level]`: how likely the marker is to give each level."""
        evidence = np.zeros((len(marks), self.levels.max(), len(_FIRST_TRUST)), np.float32)
        for group in self.groups:
            levels = self.levels[group.answers[0]]
            evidence[group.answers, :levels] = _evidence(group, marks[group.answers], levels)
        off_scale = np.where(np.arange(self.levels.max()) < self.levels[:, None], 0, -np.inf)
        marked = marks != UNMARKED
        trust = _fit_trust(evidence[marked], off_scale[marked], marks[marked])
        return softmax(evidence @ trust + off_scale, axis=1)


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


def _fit_trust(evidence: np.ndarray, off_scale: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """A logistic regression with one weight for each kind of evidence."""
    rows, evidence = np.arange(len(marks)), evidence.astype(float)
    observed = evidence[rows, marks].sum(axis=0)

    def loss(trust: np.ndarray) -> tuple[float, np.ndarray]:
        logs, moved = log_softmax(evidence @ trust + off_scale, axis=1), trust - _FIRST_TRUST
        gradient = np.tensordot(np.exp(logs), evidence, 2) - observed + _PULL * moved
        return _PULL / 2 * moved @ moved - logs[rows, marks].sum(), gradient

    options = {"ftol": 1e-6}
    return minimize(loss, _FIRST_TRUST, jac=True, bounds=_BOUNDS, options=options).x
