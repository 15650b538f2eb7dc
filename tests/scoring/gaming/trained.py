"""One trained scorer, which the tests of the defence and of explanations share."""

from functools import cache

import numpy as np
import pytest

from jaxuq import Scorer
from jaxuq.scoring.gaming.defence import Defence
from jaxuq.tables.columns import Columns
from tests.tiny import answers

# `ideas` counts the three ideas, and `sun` says in words whether that one is there.
TEXTS, IDEAS = answers(240, noise=0)
SUN = ["yes" if "sun" in text.split() else "no" for text in TEXTS]
MARKED = {"answer": TEXTS, "q": ["a", "b"] * 120, "ideas": IDEAS, "sun": SUN}


@cache
def trained_scorer(encoder):
    """With the rows that its defence was fitted on."""
    fit, seen = Defence.fit, []

    def watch(marked, rows, *others):
        seen.extend(rows)
        return fit(marked, rows, *others)

    scorer = Scorer(encoder=encoder, members=2, epochs=10, scale={"sun": ["no", "yes"]})
    scorer.set_params(preset="fast", settings={"precision": "float32"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Defence, "fit", watch)
        scores = np.array([IDEAS, SUN], object).T
        scorer.fit(TEXTS, scores, questions=MARKED["q"], targets=["ideas", "sun"])
    scorer.columns_ = Columns(["ideas", "sun"], text="answer", per="q")
    return scorer, seen
