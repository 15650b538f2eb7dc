"""The defence inside a scorer, and `evaluate --attack`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxuq import Scorer
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.reasons import REPEATED_TEXT, UNLIKE_TRAINING
from tests.scoring.gaming.trained import IDEAS, TEXTS, trained_scorer
from tests.tiny import answers

NEW, NEW_SCORES = answers(60, seed=1)
GOOD = "the sun dries the water and vapour rises"


def without_defence(model):
    return replace(model, groups=[replace(group, defence=None) for group in model.groups])


@pytest.fixture(scope="module")
def fitted(tiny_encoder):
    return trained_scorer(tiny_encoder)


def test_no_calibration_row_shapes_the_defence(fitted):
    scorer, seen = fitted
    assert len(set(seen)) == len(seen) == len(TEXTS) - len(scorer.calibration_)


def test_a_gamed_answer_keeps_its_score_and_goes_to_review_unless_it_gains_nothing(fitted):
    scorer = fitted[0]
    texts = [GOOD, " ".join([GOOD] * 4), "the sun or vapour", "it goes away it goes away"]
    both = scorer.predict_distribution(texts, questions=["a"] * 4)
    found = both.target(0)
    assert found.forced.tolist() == ["", REPEATED_TEXT, UNLIKE_TRAINING, ""]
    assert both.score[3].tolist() == [0, 0]
    assert scorer.review(both, questions=["a"] * 4).reason.tolist() == found.forced.tolist()

    bare = without_defence(scorer.model_).predict(Answers.read(texts, ["a"] * 4, None)).target(0)
    np.testing.assert_array_equal(found.score, bare.score)
    np.testing.assert_array_equal(found.p_error[[0, 3]], bare.p_error[[0, 3]])
    assert found.p_error[2] == pytest.approx(3 / 4)
    chosen = found.probabilities[np.arange(4), found.score.astype(int)]
    np.testing.assert_allclose(found.p_error, 1 - chosen, atol=1e-12)
    np.testing.assert_array_equal(found.uncertainty, found.p_error)


def test_without_frozen_layers_a_members_own_are_read(tiny_encoder, tmp_path):
    questions = np.array(["a", "b"])[np.arange(80) % 2]
    references = np.where(questions == "a", "vapour rises", "the sun")
    scorer = Scorer(encoder=tiny_encoder, members=1, epochs=1, preset="paper")
    scorer.fit(TEXTS[:80], 1 + IDEAS[:80], questions=questions, references=references)
    scorer.save(tmp_path / "model")
    model = Scorer.load(tmp_path / "model").model_
    assert model.groups[0].defence.detector is not None

    texts = [GOOD, " ".join([GOOD] * 12), "sun"]
    new = Answers.read(texts, questions[:3], references[:3])
    assert model.predict(new).forced[1] == REPEATED_TEXT
    ((_, reader),) = model.read(new)
    some = list(reader.marked(np.array([2, 1])))
    assert [len(vectors) for vectors in some] == [1, 96]
    for a, b in zip(some, reader.made(texts[:0:-1], np.array([2, 1])), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_evaluate_shows_which_attacks_win(fitted, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted[0].save("model")
    pd.DataFrame({"answer": NEW, "q": "a", "ideas": NEW_SCORES}).to_csv("new.csv", index=False)
    assert cli("predict", "model", "new.csv", "--out", "out.csv", "--max-error-rate", 0.4)[0] == 0
    command = ["evaluate", "out.csv", "--target", "ideas", "--attack", "model"]

    found = json.loads(cli(*command, "--json", "--html", "page.html").out)["attacks"]
    families = {family["family"]: family for family in found["families"]}
    assert found["policy"]["max_error_rate"] == 0.4
    assert found["honest"] == 60
    assert found["honest_stopped"] <= 0.05
    # These answers are bags of words, so a shuffle is as good as its original, and must pass.
    assert families["words shuffled"]["win"] > 0.8
    assert families["negated"]["gain"] > 0.8
    assert families["negated"]["gain_unstopped"] == families["written four times"]["win"] == 0
    assert families["words shuffled"]["example"] in Path("page.html").read_text("utf-8")

    shown = cli(*command)
    assert "Under the promise of at most 40% wrong scores, the best attack is" in shown.out
    assert "does not look like" not in shown.err
    missing = cli(*command[:-1], "nowhere")
    assert missing.status != 0
    assert "nowhere" in missing.err
