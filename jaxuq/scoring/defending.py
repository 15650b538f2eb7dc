"""Fitting the defence against gamed answers for one group of a scorer's questions."""

from dataclasses import replace

import numpy as np

from jaxuq import text
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.gaming.defence import Defence, Marked
from jaxuq.scoring.model import Group, ScoringModel
from jaxuq.tables.scale_book import ScaleBook


def with_defence(
    model: ScoringModel,
    group: Group,
    answers: Answers,
    scores: np.ndarray,
    encoded: text.EncodedAnswers,
    rows: np.ndarray,
    seed: int,
) -> Group:
    """`group` with a defence that is fitted on `rows` of its answers, none of which calibrates."""
    number = {question: place for place, question in enumerate(group.questions)}
    questions = np.array([number[question] for question in answers.questions])
    marks = unit_marks(model.scales, answers.questions, scores)
    marked = Marked(answers.texts.tolist(), questions, marks)
    reader = model.token_vectors(group, answers, encoded)
    return replace(group, defence=Defence.fit(marked, rows, len(number), reader, seed))


def unit_marks(scales: ScaleBook, questions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From `[row, target]` scores to one mark a row, from 0 to 1."""
    ends = {name: [scale.levels[[0, -1]] for scale in own] for name, own in scales.items()}
    lowest, highest = np.array([ends[question] for question in questions]).transpose(2, 0, 1)
    units = (scores - lowest) / (highest - lowest)
    return np.nansum(units, axis=1) / np.isfinite(units).sum(axis=1).clip(min=1)
