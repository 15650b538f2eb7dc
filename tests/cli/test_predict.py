"""`predict`, `calibrate` and `review` on saved models."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import jaxuq
from jaxuq.tables import predicting
from jaxuq.tables.columns import Columns
from jaxuq.tables.formats import delimited
from jaxuq.tables.run_record import read_run_record
from tests.tiny import answers


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def classes(rows, seed, groups):
    texts, scores = answers(rows, seed)
    group = np.resize([f"class {letter}" for letter in groups], rows)
    return pd.DataFrame({"id": range(rows), "group": group, "answer": texts, "score": scores})


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """A third of its answers are to a question that the scorer has not seen."""
    path = tmp_path_factory.mktemp("new") / "new.csv"
    classes(120, 1, "ABC").to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def scorer(tiny_encoder, tmp_path_factory):
    """Of two questions. Each has an ensemble, in the shape that the other tests compile."""
    rows, settings = classes(160, 0, "AB"), {"rows_per_ensemble": 20}
    model = jaxuq.Scorer("ensemble", encoder=tiny_encoder, members=2, epochs=1, settings=settings)
    model.fit(
        rows.answer.tolist(),
        rows[["score"]].to_numpy(),
        questions=rows.group.tolist(),
        targets=["score"],
    )
    model.columns_ = Columns(["score"], text="answer", per="group")
    model.save(path := tmp_path_factory.mktemp("scorer") / "model")
    return path


@pytest.fixture
def line(tmp_path):
    """A straight line with no calibration rows, and a table of it."""
    x = np.arange(40.0)
    table = pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(0).normal(size=40)})
    table.to_csv(tmp_path / "line.csv", index=False)
    model = jaxuq.Regressor("fisher", calibration=0).fit(x[:, None], table[["y"]].to_numpy())
    model.columns_ = Columns(["y"], features=["x"])
    model.save(tmp_path / "line")
    return tmp_path / "line", tmp_path / "line.csv"


def test_answers_go_from_predict_through_review_to_final_scores(cli, scorer, new, tmp_path):
    out, queue, final = (tmp_path / name for name in ("out.csv", "queue.csv", "final.csv"))
    outcome = cli("predict", scorer, new, "--out", out, "--review-share", 0.75)
    assert outcome.status == 0
    assert "90 of 120 answers" in outcome.out
    given, written = read(new), read(out)
    assert written[given.columns].equals(given)
    unseen = written.group == "class C"
    assert set(written.score_pred[unseen]) == {""}
    assert set(written.review[unseen]) == {"true"}
    scored = pd.read_csv(out)[~unseen]
    assert scored.score_pred.between(scored.score_low, scored.score_high).all()
    assert read_run_record(out).method == "ensemble"

    assert cli("review", "export", out, "--out", queue, "--audit", 5, "--ignore-scores").status == 0
    marked = read(queue)
    marked["score"] = given.set_index("id").score[marked.id].to_numpy()
    marked.to_csv(queue, index=False)
    outcome = cli("review", "merge", out, queue, "--out", final)
    assert "95 scores from a person, 25 from the machine and 0 unmarked" in outcome.out
    refused = cli("calibrate", scorer, queue, "--out", tmp_path / "model2")
    assert (refused.status, "is a review queue" in refused.err) == (2, True)


def test_calibrating_replaces_the_rows_that_a_promise_rests_on(cli, scorer, new, tmp_path):
    sample, renewed = tmp_path / "sample.csv", tmp_path / "model2"
    read(new).query("group == 'class A'").head(8).to_csv(sample, index=False)
    assert cli("calibrate", scorer, sample, "--out", renewed).status == 0
    outcome = cli("predict", renewed, new, "--out", tmp_path / "out.csv", "--max-error-rate", 0.1)
    assert "has 8 calibration rows, and it takes at least 22" in outcome.out
    assert outcome.err.count("need 9 calibration rows") == 1
    assert set(read(tmp_path / "out.csv").review) == {"true"}


def test_a_numeric_model_gets_ranges_once_it_is_calibrated(cli, line, tmp_path):
    model, data, fresh = line[0], tmp_path / "fresh.csv", pd.read_csv(line[1])
    fresh.assign(y=fresh.y + np.random.default_rng(1).normal(size=40)).to_csv(data, index=False)
    cli("predict", model, data, "--out", tmp_path / "before.csv")
    cli("calibrate", model, data, "--out", model, "--overwrite")
    cli("predict", model, data, "--out", tmp_path / "after.csv", "--coverage", 0.8)
    before, after = (pd.read_csv(tmp_path / name) for name in ("before.csv", "after.csv"))
    assert before.y_low.isna().all()
    assert "review" not in after
    assert after.y.between(after.y_low - 1e-9, after.y_high + 1e-9).sum() == 33  # ceil(41 * 0.8)


def test_scores_that_were_typed_into_the_predictions_are_not_overwritten(cli, line, tmp_path):
    model, known, out = *line, tmp_path / "out.csv"
    pd.read_csv(known).assign(y="").to_csv(tmp_path / "new.csv", index=False)
    pd.read_csv(known).assign(y="")[:30].to_csv(tmp_path / "other.csv", index=False)

    def predict(data):
        return cli("predict", model, data, "--out", out, "--overwrite")

    assert [predict(data).status for data in (known, known, tmp_path / "other.csv")] == [0, 0, 0]
    predict(tmp_path / "new.csv")
    pd.read_csv(out).assign(y=[3, *[None] * 39])[::-1].to_csv(out, index=False)
    assert "would be lost" in predict(tmp_path / "new.csv").err
    assert pd.read_csv(out).y.sum() == 3


def test_a_table_is_parsed_once_and_its_chunks_line_up(cli, line, tmp_path, monkeypatch):
    cli("predict", *line, "--out", tmp_path / "whole.csv")
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 7)
    monkeypatch.setattr(delimited, "_records", parse := Mock(wraps=delimited._records))
    outcome = cli("predict", *line, "--out", tmp_path / "chunks.csv")
    assert (parse.call_count, outcome.err.count("Predicted")) == (1, 5)
    whole, chunks = (pd.read_csv(tmp_path / name) for name in ("whole.csv", "chunks.csv"))
    pd.testing.assert_frame_equal(chunks, whole, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-error-rate", 0.1], "are for text"),
        (["--coverage", 90], "between 0 and 1"),
        (["--max-rmse", 1, "--review-share", 0.1], "only one of"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, line, tmp_path, options, message):
    outcome = cli("predict", *line, "--out", tmp_path / "out.csv", *options)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not (tmp_path / "out.csv").exists()


def test_the_output_is_checked_before_the_model_is_opened(cli, line):
    assert "already exists" in cli("predict", "no-model", line[1], "--out", line[1]).err


def test_no_flag_lets_a_result_replace_an_input(cli, scorer, line, tmp_path):
    model, out = jaxuq.Scorer.load(scorer), tmp_path / "out.csv"
    model.columns_ = Columns(["score"], text="review", per="id")
    model.save(tmp_path / "reviews")
    reviews = Path(__file__).parents[1] / "inputs" / "faults" / "answers-called-review.csv"
    read(line[1]).assign(y_var=0.1, x_var=0.1).to_csv(line[1], index=False)
    for name, command in {
        "review": ("predict", tmp_path / "reviews", reviews),
        "y_var": ("predict", *line, "--input-uncertainty", "x=y_var"),
        "x_var": ("invert", *line, "--reading-uncertainty", "x_var"),
    }.items():
        outcome = cli(*command, "--out", out, "--overwrite")
        assert (outcome.status, f"column {name!r}" in outcome.err, out.exists()) == (2, True, False)


def test_bfloat16_rounds_the_results_a_little(scorer, new, cli, tmp_path):
    means = []
    for precision in ("float32", "bfloat16"):
        out = tmp_path / f"{precision}.csv"
        assert cli("predict", scorer, new, "--out", out, "--precision", precision).status == 0
        means.append(pd.read_csv(out).score_mean)
    assert 0 < (means[0] - means[1]).abs().max() < 0.05
    refused = cli("predict", scorer, new, "--out", tmp_path / "out.csv", "--precision", "half")
    assert "--precision" in refused.err
