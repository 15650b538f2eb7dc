"""Codes, totals and means among scores whose scale is inferred."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxuq import Scorer
from jaxuq.core import InputError
from jaxuq.tables.strays import stray_scores

FAULTS = Path(__file__).parents[1] / "inputs" / "faults"
POINTS = [0, 1, 2, 3, 2, 1, 1, 2, 3, 0, 2, 2]
PERCENT = [0, 62, 71, 71, 78, 84, 90, 100]
EVALUATE = ("--target", "score", "--prediction", "machine")


@pytest.mark.parametrize(
    ("scores", "strays"),
    [
        (POINTS, [-99, -999, -99, -98]),
        (POINTS, [99] * 8),
        (POINTS, [9]),
        (POINTS, [19, 1.58, 0.996]),
        (POINTS, [1.75]),
        (POINTS, [2.01]),
        ([*POINTS, 0.5, 2.5], [1.4]),
        (PERCENT, [-99]),
        (PERCENT, [556, 69.51]),
        ([0, 0.33, 0.67, 1] * 5, [0.52]),
    ],
)
def test_codes_totals_and_means_are_strays(scores, strays):
    found = stray_scores(np.array([*scores, np.nan, *strays], float)[:, None])[:, 0]
    assert found.tolist() == [False] * (len(scores) + 1) + [True] * len(strays)


@pytest.mark.parametrize(
    "scores",
    [
        [*POINTS, 1.5],
        [*POINTS, 6],
        [*POINTS, -1],
        [-0.25, 0, 0.5, 0.5] * 5,
        [-0.5, 0, 1, 1] * 5,
        [0] + [85, 90, 95, 100] * 5,
        [*[60, 70, 80, 90] * 5, 87],
        [0] * 30 + [10],
        [0, 1] + [0, 10] * 10,
        [0, 10] * 10 + [-10],
        [1] * 80 + [0.75],
        [10, 60, *range(25, 50)],
        [np.nan],
    ],
)
def test_rare_scores_of_honest_marking_are_none(scores):
    assert not stray_scores(np.array(scores, float)[:, None]).any()


@pytest.mark.parametrize(
    ("name", "lines"), [("missing-codes.csv", "line 12, 23, 24 "), ("totals-row.csv", "line 12 ")]
)
def test_evaluate_names_their_lines_and_the_flag(cli, name, lines):
    outcome = cli("evaluate", FAULTS / name, *EVALUATE)
    assert (outcome.status, lines in outcome.err, "--scale" in outcome.err) == (2, True, True)


@pytest.mark.parametrize(("scale", "shown"), [("0:15:1", "0:15:1"), ("none", None)])
def test_a_given_scale_is_believed(cli, scale, shown):
    outcome = cli("evaluate", FAULTS / "totals-row.csv", *EVALUATE, "--scale", scale, "--json")
    (result,) = json.loads(outcome.out)["results"]
    assert (result["n"], result["scale"]) == (11, shown)


def test_each_question_is_judged_alone_and_a_row_with_none_by_all(cli, tmp_path):
    rows = [f"a,{n % 2},1" for n in range(60)] + ["b,20,20", "b,18,19", "b,19,19"]
    for more, status in (([], 0), ([",87,118", ",1.38,1.87"], 2)):
        (tmp_path / "t.csv").write_text("\n".join(["q,score,machine", *rows, *more]))
        outcome = cli("evaluate", tmp_path / "t.csv", *EVALUATE, "--per", "q")
        assert outcome.status == status
    assert "line 65, 66 " in outcome.err


def test_a_scale_for_one_question_leaves_the_others_checked(cli, tmp_path):
    rows = [f"{question},{score},1" for question in "ab" for score in [*POINTS, 9]]
    (tmp_path / "t.csv").write_text("\n".join(["q,score,machine", *rows]))
    outcome = cli("evaluate", tmp_path / "t.csv", *EVALUATE, "--per", "q", "--scale", "a=0:9:1")
    assert (outcome.status, "In line 27 of" in outcome.err) == (2, True)


@pytest.mark.parametrize("values", [[0.1, 0.2, 0.5, 1, 2, 50], [1.013, 1.27, 1.27, 2.441, 900]])
def test_measurements_are_not_checked(cli, tmp_path, values):
    (tmp_path / "t.csv").write_text(
        "score,machine\n" + "".join(f"{v},{v * 1.01}\n" for v in values)
    )
    assert cli("evaluate", tmp_path / "t.csv", *EVALUATE).status == 0


def test_training_stops_before_it_looks_for_an_encoder(cli, tmp_path):
    table, encoder = FAULTS / "missing-codes.csv", tmp_path / "none"
    options = ("--text", "id", "--encoder", encoder, "--out", tmp_path / "model")
    for columns in (("--target", "score"), ("--target", "machine", "--rater", "score")):
        said = cli("train", table, *columns, *options).err
        assert f"line 12, 23, 24 of {table}, column 'score': -99, -999 " in said
    with pytest.raises(InputError, match=r"row 14 of the scores.*`scale`"):
        Scorer(encoder=encoder).fit(["dew"] * 26, [np.nan, *POINTS, -99, *POINTS])
