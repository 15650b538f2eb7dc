"""`evaluate` on several raters, with and without predictions."""

import html
import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from jaxuq.report.raters import Disagreement
from jaxuq.tables.tables import read_table

THREE = ("--target", "a", "--rater", "b", "--rater", "c")


@pytest.fixture
def run(cli, tmp_path):
    """The JSON, the text and the page, for a table of these columns."""

    def outputs(columns, *options):
        path, page = tmp_path / "marks.csv", tmp_path / "page.html"
        pd.DataFrame(columns).to_csv(path, index=False)
        text = cli("evaluate", path, *options, "--html", page, "--overwrite")
        assert text.status == 0, text.err
        report = cli("evaluate", path, *options, "--json", "--overwrite").out
        return json.loads(report, parse_constant=pytest.fail), text.out, page.read_text("utf-8")

    return outputs


@pytest.fixture
def marks():
    rng = np.random.default_rng(0)
    true = rng.uniform(0, 3, 300)
    columns = {name: np.rint(rng.normal(true, 0.4)).clip(0, 3) for name in "abc"}
    for name, share in zip("abc", (0.05, 0.2, 0.6), strict=True):
        columns[name][rng.random(300) < share] = np.nan
    return columns | {"q": rng.choice(["2", "10"], 300)}


def test_every_pair_on_every_question_agrees_with_scikit_learn(run, marks):
    report, text, page = run(marks, *THREE, "--per", "q")
    raters = report["targets"]["a"]["raters"]
    listed = [(pair["question"], *pair["raters"]) for pair in raters["pairs_by_question"]]
    assert listed == [(q, *pair) for q in ("2", "10") for pair in combinations("abc", 2)]
    for pair in raters["pairs_by_question"]:
        first, second = (marks[name] for name in pair["raters"])
        rows = (marks["q"] == pair["question"]) & ~np.isnan(first + second)
        qwk = cohen_kappa_score(first[rows], second[rows], weights="quadratic")
        assert pair["metrics"]["qwk"] == {"value": pytest.approx(qwk), "n": rows.sum()}
        assert f"{qwk:.3f}" in text
        assert f"{qwk:.3f}" in page
    each = [pair["metrics"]["qwk"]["value"] for pair in raters["pairs_by_question"][2::3]]
    assert raters["pairs"][2]["metrics"]["qwk"]["value"] == pytest.approx(np.mean(each))


def test_predictions_change_nothing_about_the_raters(run, marks):
    alone, _, _ = run(marks, *THREE, "--per", "q")
    both, text, page = run(marks | {"a_pred": np.nan_to_num(marks["b"])}, *THREE, "--per", "q")
    assert both["targets"]["a"]["raters"] == alone["targets"]["a"]["raters"]
    assert both["disputed"] == alone["disputed"] != []
    assert alone["mean"] == {n: f for n, f in both["mean"].items() if n.startswith("rater_")}
    assert "each pair of raters" in text
    assert re.findall(r'<section id="(\w+)"', page)[-3:] == ["raters", "disputes", "figures"]


@pytest.mark.parametrize("concentration", [0.05, 0.5, 20])
def test_the_best_possible_machine_is_within_the_stated_limits(run, concentration):
    rng = np.random.default_rng(1)
    chances = rng.dirichlet([concentration] * 4, 4000)
    a, b = ((rng.random((4000, 1)) > chances.cumsum(axis=1)).sum(axis=1) for _ in "ab")
    report, _, _ = run({"a": a, "b": b}, "--target", "a", "--rater", "b")
    found = report["targets"]["a"]["raters"]["disagreement"]
    assert found["share"] == pytest.approx(np.mean(a != b))
    assert found["least_error_rate"] < np.mean(chances.argmax(axis=1) != a) < found["share"] + 0.02
    best_rmse = np.sqrt(np.mean((chances @ np.arange(4) - a) ** 2))
    assert found["least_rmse"] == pytest.approx(best_rmse, rel=0.08)


@pytest.mark.parametrize("differ", [0, 7, 40])
def test_the_interval_is_the_exact_binomial_one(differ):
    expected = stats.binomtest(differ, 40).proportion_ci(0.9)
    assert Disagreement(40, differ / 40, 0).interval == pytest.approx(tuple(expected))


def test_disputes_are_listed_widest_first_and_as_typed(run, tmp_path):
    answers = ["same", "=1+1", "<b>far\x1b[2J", "alone", "without the first"]
    columns = {"said": answers, "a": ["A", "B", "A", "C", ""], "b": ["a", "C", "B", "", "A"]}
    columns["c"] = ["", "", "C", "", "B"]
    out = tmp_path / "disputed.csv"
    options = ("--scale", "C,B,A", "--text", "said", "--disputed", out)
    report, text, page = run(columns, *THREE, *options)
    assert [(row["line"], row["gap"]) for row in report["disputed"]] == [(4, 2), (3, 1), (6, 1)]
    assert report["disputed"][1]["scores"] == {"a": "B", "b": "C", "c": None}
    assert "Line 4: a A, b B, c C\n    <b>far\\x1b[2J\n" in text
    quotes = re.findall("<blockquote[^>]*>([^<]*)</blockquote>", page)
    assert list(map(html.unescape, quotes)) == [answers[2], answers[1], answers[4]]
    table = read_table(out)
    assert table.header == [*columns, "disputed_line", "a_gap"]
    assert (table.texts("disputed_line"), table.texts("said")[1]) == (["4", "3", "6"], "=1+1")


def test_with_several_targets_markers_differ_if_they_do_on_any(run):
    columns = {"x": [0, 1, 2, 2], "x2": [1, 1, 2, None], "y": [0, 1, 1, 0], "y2": [0, 0, 1, 0]}
    options = ("--target", "x", "--target", "y", "--rater", "x2", "--rater", "y2")
    report, text, _ = run(columns, *options)
    shares = [own["raters"]["disagreement"]["share"] for own in report["targets"].values()]
    assert shares == pytest.approx([1 / 3, 1 / 4])
    assert report["disagreement_on_any_item"]["share"] == 1 / 2
    assert "at least one item on 50.0% of the 4 answers" in text


def test_raters_who_share_no_answer_or_never_differ(run, tmp_path):
    report, text, page = run({"a": [0, 1, None], "b": [None, None, 1]}, *THREE[:4])
    assert report["targets"]["a"]["raters"]["pairs"] == report["disputed"] == []
    assert "cannot be compared" in text
    assert "cannot be compared" in page
    _, text, _ = run({"a": [0, 1], "b": [0, 1]}, *THREE[:4], "--disputed", tmp_path / "none.xlsx")
    assert "set no limit" in text
    assert len(read_table(tmp_path / "none.xlsx")) == 0


def test_a_rater_on_another_scale_is_pointed_out(run, marks):
    _, text, _ = run(marks | {"c": marks["c"] + 10}, *THREE)
    assert re.findall("(. and .) are far apart", text) == ["a and c", "b and c"]


def test_repeated_measurements_are_compared_and_not_disputed(run):
    a, noise = np.random.default_rng(0).normal(size=(2, 30))
    report, _, _ = run({"a": a, "b": a + noise}, *THREE[:4])
    (pair,) = report["targets"]["a"]["raters"]["pairs"]
    assert pair["metrics"]["r"]["value"] == pytest.approx(stats.pearsonr(a, a + noise).statistic)
    assert report["disputed"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rater", "A"], "second marker's column"),
        (["--rater", "b", "--subgroup", "g"], "as --per"),
        (["--prediction", "b", "--disputed", "out.csv"], "needs a --rater"),
        (["--rater", "b", "--disputed", "marks.csv", "--overwrite"], "would replace"),
        (["--rater", "b", "--disputed", "out.html"], "should end in"),
    ],
)
def test_mistakes_get_one_message(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marks.csv").write_text("a,b,g\n0,1,x\n1,1,y\n")
    outcome = cli("evaluate", "marks.csv", "--target", "a", *options)
    assert (outcome.status, len(list(tmp_path.iterdir()))) == (2, 1)
    assert message in outcome.err


@pytest.mark.parametrize("join", [np.add, lambda b, c: (b + c) / 2])
def test_a_target_that_is_made_from_the_raters_is_no_rater(cli, marks, tmp_path, join):
    pd.DataFrame(marks | {"a": join(marks["b"], marks["c"])}).to_csv(tmp_path / "t.csv")
    outcome = cli("evaluate", tmp_path / "t.csv", *THREE)
    assert (outcome.status, "--target b " in outcome.err) == (2, True)
