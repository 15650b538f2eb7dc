"""`explain` from Python."""

import json
import logging
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from jaxuq import InputError, Scorer
from jaxuq.scoring.explanation.explaining import explain
from jaxuq.scoring.explanation.removal import TOKENS_AN_ANSWER
from jaxuq.scoring.model import ScoringModel
from tests.tiny import FILLER, IDEAS, answers

RELEASED = Path(__file__).parents[2] / "saved_models" / "scoring"
SAVED = json.loads((RELEASED / "predictions.json").read_text())
NEW = answers(24, seed=1)[0]
A = ["a"] * len(NEW)


@cache
def released(name):
    return Scorer.load(RELEASED / name)


@pytest.fixture(scope="module")
def explanations(scorer):
    return explain(scorer, NEW, questions=A)


def test_it_names_the_words_that_the_marks_were_given_for(explanations):
    for explanation in explanations:
        ideas = set(IDEAS) & set(explanation.text.split())
        raised = [word.word for word in explanation.targets["ideas"].raised_by]
        assert set(raised[: len(ideas)]) == ideas
        if "sun" in ideas:
            sun = explanation.targets["sun"]
            assert (sun.score, sun.words[0].word, sun.words[0].score_without) == (
                "yes",
                "sun",
                "no",
            )


def test_scores_chances_and_effects_are_those_of_predict(scorer, explanations):
    before = scorer.predict_distribution(NEW, questions=A).target(0)
    found = [explanation.targets["ideas"] for explanation in explanations]
    assert [one.score for one in found] == before.score.tolist()
    chances = [list(one.probabilities.values()) for one in found]
    np.testing.assert_allclose(chances, before.probabilities, atol=1e-4)
    named = [(row, word) for row, one in enumerate(found) for word in one.words]
    texts = [" ".join(w for w in NEW[row].split() if w != word.word) for row, word in named]
    after = scorer.predict_distribution(texts, questions=["a"] * len(texts)).target(0)
    expected = before.mean[[row for row, _ in named]] - after.mean
    np.testing.assert_allclose([word.effect for _, word in named], expected, atol=1e-4)


def test_a_long_answer_keeps_to_the_budget_and_its_key_word_is_still_found(scorer, monkeypatch):
    text = " ".join([*FILLER * 6, "sun", *FILLER * 6, *(a + b for a in "qxz" for b in "jkqwxz")])
    read, predict = [], ScoringModel.predict

    def counting(model, answers, *more):
        read.extend(len(ids) + 2 for ids in model.backbone.tokenizer.ids(answers.texts))
        return predict(model, answers, *more)

    monkeypatch.setattr(ScoringModel, "predict", counting)
    (brief,) = explain(scorer, [text], questions=["a"], effort=0.3)
    assert sum(read) <= 0.3 * TOKENS_AN_ANSWER
    assert (brief.words_tested, brief.word_count) == (3, 30)
    assert brief.targets["sun"].raised_by[0].word == "sun"
    assert explain(scorer, [text], questions=["a"], effort=2)[0].words_tested == 30


def test_empty_unseen_repeated_and_html_answers(scorer):
    texts = ["", "sun", "<p>the <b>sun</b></p>", "the sun", "sun", "太陽で水が乾く", None]
    found = explain(scorer, texts, questions=["a", "new", "b", "b", "new", "a", "a"])
    empty, unseen, html, plain, again, japanese, missing = found
    assert (empty.forced, empty.word_count, empty.targets["ideas"].words) == ("empty", 0, [])
    assert (unseen.forced, unseen.targets) == ("unseen question", {})
    assert (html, again, missing) == (plain, unseen, empty)
    assert plain.targets["sun"].words[0].spans == [(4, 7)]
    assert japanese.words_tested == 6
    assert explain(scorer, [], questions=[]) == []


def test_similar_answers_are_marked_ones_to_the_same_question(scorer):
    known = [
        ("the sun dries it", "b", 3, "yes"),
        ("the sun dries it", "a", None, None),
        ("The sun drys it", "a", 1, "yes"),
        ("the puddle dries", "a", 0, None),
        ("the  sun drys it", "a", 1, "yes"),
        ("the sun drys it", "a", 2, "yes"),
        ("zzz", "a", 0, "no"),
    ]
    texts, questions, *scores = zip(*known, strict=True)
    near, far = explain(
        scorer,
        ["the sun dries it", "qqq"],
        questions=["a", "a"],
        marked_texts=texts,
        marked_questions=questions,
        marked_scores=np.array(scores, object).T,
    )
    assert [(similar.rows, similar.scores) for similar in near.similar] == [
        ([2, 4], {"ideas": 1, "sun": "yes"}),
        ([5], {"ideas": 2, "sun": "yes"}),
        ([3], {"ideas": 0}),
    ]
    assert 1 > near.similar[0].similarity > near.similar[2].similarity > 0
    assert far.similar == []


@pytest.mark.parametrize("name", SAVED["models"])
def test_released_models_of_each_kind_explain_the_scores_that_they_gave(name):
    saved = SAVED["models"][name]
    found = explain(released(name), SAVED["texts"], **saved["inputs"])
    means = [[one.mean for one in explanation.targets.values()] for explanation in found]
    np.testing.assert_allclose(np.ravel(means), np.ravel(saved["prediction"]["mean"]), atol=2e-4)
    assert any(one.words for explanation in found for one in explanation.targets.values())


def test_dropouts_noise_is_not_taken_for_an_effect():
    # The tokenizer drops these symbols, so without any one of them the model reads the same.
    texts = [f"{text} \ufffd" for text in NEW]
    found = explain(released("mc-dropout"), texts)
    named = [word.word for one in found for word in one.targets["score"].words]
    assert named.count("\ufffd") <= 2


def test_a_long_reference_is_reported_once(caplog):
    with caplog.at_level(logging.WARNING, "jaxuq"):
        scorer = released("hybrid")
        explain(scorer, NEW[:2], questions=A[:2], references=["sun " * 80] * 2)
    assert [record.getMessage()[:22] for record in caplog.records] == ["2 references were cut "]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effort": 0}, "effort"),
        ({"questions": None}, "give each answer's question"),
        ({"marked_texts": ["a"]}, "go together"),
        ({"marked_texts": ["a"], "marked_scores": [1], "marked_questions": ["a"]}, "2 target"),
        ({"marked_texts": ["a"], "marked_scores": [[1, 1]]}, "marked_questions"),
    ],
)
def test_mistakes_are_named(scorer, arguments, message):
    with pytest.raises(InputError, match=message):
        explain(scorer, ["sun"], **{"questions": ["a"]} | arguments)


def test_the_guides_python_runs(capsys):
    guide = (Path(__file__).parents[3] / "docs" / "explaining.md").read_text("utf-8")
    code = guide.split("```python")[1].split("```")[0].replace("jaxuq.explain", "explain")
    texts, scores = answers(20)
    names = {"scorer": released("ensemble"), "new": texts[:1], "explain": explain}
    exec(code, names | {"texts": texts, "scores": scores})
    assert f"{texts[0]} {{'score': {scores[0]}}} 1.0" in capsys.readouterr().out
