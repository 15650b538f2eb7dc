import numpy as np
import pytest

from jaxuq import Scorer
from jaxuq.tables.columns import Columns
from tests.tiny import answers


@pytest.fixture(scope="session")
def marked():
    """`ideas` counts the three ideas, and `sun` says in words whether that one is there."""
    texts, ideas = answers(240, noise=0)
    sun = ["yes" if "sun" in text.split() else "no" for text in texts]
    return {"answer": texts, "q": ["a", "b"] * 120, "ideas": ideas, "sun": sun}


@pytest.fixture(scope="session")
def model_folder(tiny_encoder, marked, tmp_path_factory):
    scorer = Scorer(encoder=tiny_encoder, members=2, epochs=10, scale={"sun": ["no", "yes"]})
    scores = np.array([marked["ideas"], marked["sun"]], object).T
    scorer.fit(marked["answer"], scores, questions=marked["q"], targets=["ideas", "sun"])
    scorer.columns_ = Columns(["ideas", "sun"], text="answer", per="q")
    scorer.save(path := tmp_path_factory.mktemp("explained") / "model")
    return path


@pytest.fixture(scope="session")
def scorer(model_folder):
    return Scorer.load(model_folder)
