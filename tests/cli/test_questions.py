"""`--questions`, from training to every command that opens the model."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxuq
from jaxuq import InputError, Question, Scorer
from jaxuq.scoring.explanation.key_elements import find_key_elements
from tests.tiny import answers

TEXTS, SCORES = answers(80)
WORDS = np.array(["none", "some", "most", "all"])[SCORES.astype(int)]
TABLE = pd.DataFrame({"q": [1, 2] * 40, "answer": TEXTS})
TABLE["score"] = np.where(TABLE.q == 1, SCORES.astype(str), WORDS)
QUESTIONS = """question,scale,reference,rubric,marker
1,0:4:1,the sun dries it,"sun
vapour rises
<b>pizza</b> guitar",first
2.0,"none,some,most,all",vapour rises,,
"""
TRAIN = "train marked.csv --text answer --target score --per q --members 1 --epochs 1"


@pytest.fixture
def train(cli, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(model=np.where(TABLE.q == 1, "the sun dries it", "vapour rises")).to_csv(
        "marked.csv", index=False
    )
    Path("questions.csv").write_text(QUESTIONS)
    return lambda more: cli(*TRAIN.split(), "--encoder", tiny_encoder, *more.split())


def test_a_model_keeps_its_questions_for_every_command(train, cli):
    done = train("--questions questions.csv --out model")
    assert done.status == 0, done.err
    assert "does not score with a rubric" not in done.err
    Path("questions.csv").unlink()
    scorer = Scorer.load("model")
    assert (str(scorer.scales_["1"][0]), scorer.questions_["1"].marker) == ("0:4:1", "first")
    assert [list(group.hints.rubrics) for group in scorer.model_.groups] == [[0]]

    texts, scores = answers(40, seed=1)
    texts[:2] = "it rises & then <the> vapour and sun", "the water"
    new = pd.DataFrame({"id": range(40), "q": [1] * 39 + [3], "answer": texts, "score": scores})
    new.to_csv("new.csv", index=False)
    for command in (
        "calibrate model new.csv --out renewed",
        "predict renewed new.csv --out scored.csv",
        "evaluate scored.csv --target score --attack renewed",
        "explain renewed new.csv --only 0 --only 1 --only 39 --marked marked.csv --out why.jsonl",
        "explain renewed new.csv --only 0 --out why.html",
    ):
        done = cli(*command.split())
        assert done.status == 0, done.err
    rows = list(map(json.loads, Path("why.jsonl").read_text().splitlines()))
    found = "sun [sun]\nvapour rises [rises & then <the> vapour]"
    assert [row["key_elements_found"] for row in rows] == [found, "", ""]
    assert rows[0]["key_elements_not_found"] == "<b>pizza</b> guitar"
    page = Path("why.html").read_text("utf-8")
    assert "<mark>rises</mark> &amp; then &lt;the&gt; <mark>vapour</mark>" in page
    assert re.search(r"&lt;b&gt;pizza&lt;/b&gt; guitar</th>\s*<td[^>]*>Not found", page)
    assert "has not read the rubric" not in page


def test_the_file_does_what_the_options_do_and_a_plain_method_says_that_it_reads_no_rubric(train):
    done = train("--method ensemble --questions questions.csv --out by-file")
    assert "ensemble does not score with a rubric" in done.err
    scales = "--scale 1=0:4:1 --scale 2=none,some,most,all"
    assert train(f"--method ensemble {scales} --reference model --out by-options").status == 0
    new = {"texts": TEXTS[:2], "questions": ["1", "2"]}
    by_file = Scorer.load("by-file").predict_distribution(**new)
    references = ["the sun dries it", "vapour rises"]
    by_options = Scorer.load("by-options").predict_distribution(**new, references=references)
    np.testing.assert_array_equal(by_file.mean, by_options.mean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scale 1=0:3:1", "0:4:1 of its own, but --scale gives it 0:3:1"),
        ("--reference model", "reference of its own, and --reference gives it another"),
        ("--questions-encoding nothing", "--questions-encoding nothing is not a known"),
    ],
)
def test_a_conflict_names_the_option(train, options, message):
    done = train(f"--questions questions.csv --out model {options}")
    assert (done.status, message in done.err) == (2, True), done.err


def test_one_record_serves_answers_with_no_question_column(tiny_encoder):
    details = [Question("any", scale="0:5:1", reference="sun", rubric=["vapour", "dragon"])]
    scorer = Scorer("gaussian", encoder=tiny_encoder, epochs=1, settings={"check_gaming": False})
    with pytest.raises(InputError, match="`references` gives it another"):
        scorer.fit(TEXTS, SCORES, references=TEXTS, question_details=details)
    scorer.fit(TEXTS, SCORES, question_details=details)
    assert str(scorer.scales_[""][0]) == "0:5:1"
    (why,) = jaxuq.explain(scorer, ["<p>The Vapour goes</p>"])
    assert [(one.text, one.found) for one in why.key_elements] == [
        ("vapour", True),
        ("dragon", False),
    ]
    assert (why.reference, why.text[slice(*why.key_elements[0].spans[0])]) == ("sun", "Vapour")


def test_key_elements_are_found_where_their_own_words_are(tiny_encoder):
    backbone = jaxuq.text.load_backbone(tiny_encoder)
    rubric = ["the water and then sun", "the water and then vapour", "the water and then rises"]
    texts = [*TEXTS, "", "水", "the water and then"]
    found = find_key_elements(backbone, ["sun", "vapour", "rises", "?", "火"], texts)
    for text, elements in zip(texts, found, strict=True):
        assert [one.found for one in elements] == [one.text in text for one in elements]
        assert all(text[slice(*span)] == one.text for one in elements for span in one.spans)
    # What all elements share counts for less than what tells them apart.
    shared, own = find_key_elements(backbone, rubric, ["the water", "sun"])
    assert shared[0].match < own[0].match
