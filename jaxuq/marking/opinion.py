"""The machine's scores and their risks, corrected by how its last risks turned out."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from jaxuq.marking.rounds import AUDIT, UNMARKED, Progress

# How far the shift and the slope of the log-odds usually are from 0 and 1.
_USUAL = np.array([0.15, 0.08])


class Opinion(NamedTuple):
    """For every answer.

    Attributes:
        chances: `[answer, level]`, from the model.
        own_risks: The model's chance that `scores` is wrong, which `risks` corrects.
    """

    chances: np.ndarray
    scores: np.ndarray
    own_risks: np.ndarray
    risks: np.ndarray

    def corrected_chances(self) -> np.ndarray:
        """`chances`, rescaled so that the other levels add up to `risks`."""
        is_score = np.arange(self.chances.shape[1]) == self.scores[:, None]
        others = np.where(is_score, 0, self.chances)
        others *= (self.risks / np.maximum(others.sum(axis=1), 1e-300))[:, None]
        return np.where(is_score, 1 - self.risks[:, None], others)


def form_opinion(progress: Progress, chances: np.ndarray) -> Opinion:
    """Once an audit has fixed the scores, a newer model only says which of them to doubt."""
    scores = chances.argmax(axis=1) if progress.fixed_scores is None else progress.fixed_scores
    own_risks = np.clip(1 - chances[np.arange(len(scores)), scores], 1e-15, 1 - 1e-9)
    shift, slope = _correction(progress)
    return Opinion(chances, scores, own_risks, expit(shift + slope * logit(own_risks)))


def _correction(progress: Progress) -> np.ndarray:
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
        margins, moved = inputs @ line, (line - unchanged) / _USUAL
        spread = 3 + moved @ moved
        gradient = 5 * moved / _USUAL / spread - expit(-margins) @ inputs
        return 2.5 * np.log(spread) - log_expit(margins).sum(), gradient

    return minimize(loss, unchanged, jac=True, bounds=[(None, None), (0.01, None)]).x
