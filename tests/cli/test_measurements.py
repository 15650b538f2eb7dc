from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxuq import Regressor
from jaxuq.cli.invert import invert

LOAD = np.arange(1.0, 11.0)
VOLTS = (2 + 0.5 * LOAD + np.random.default_rng(0).normal(0, 0.1, 10)).round(4)
LINE = stats.linregress(LOAD, VOLTS)


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = np.where(LOAD > 5, "heavy", "light")
    table = {"load": LOAD, "volts": VOLTS, "u": LOAD / 100, "kind": kind, "on": (LOAD > 5) * 1}
    pd.DataFrame(table).to_csv("data.csv", index=False)

    def run(method, target="volts", *more):
        named = ("--features", "load", "--target", target, "--method", method)
        return cli("train", "data.csv", *named, "--out", "model", *more)

    return run


def test_a_ten_point_line_with_its_budget(train, cli):
    printed = train("fisher").out
    assert f"{LINE.slope:.10g}" in printed
    assert f"{LINE.stderr:.10g}" in printed
    options = ("--input-uncertainty", "Load=u:rectangular", "--coverage-factor", 3)
    outcome = cli("predict", "model", "data.csv", "--out", "out.csv", *options)
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["volts_var_input"], (LINE.slope * out["u"]) ** 2)
    parts = out[["volts_var_input", "volts_var_epistemic", "volts_var_aleatoric"]].sum(axis=1)
    np.testing.assert_allclose(out["volts_expanded"], 3 * parts**0.5)
    assert out["volts_low"].isna().all()
    header, first = (line.split() for line in outcome.out.splitlines()[1:3])
    assert header[2:7] == ["input", "epistemic", "aleatoric", "combined", "expanded"]
    assert float(first[-1]) == pytest.approx(out["volts_expanded"][0], rel=1e-3)


def test_a_long_table_is_fitted_whole_and_has_ranges(train, cli):
    load, noise = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"load": load, "volts": load + noise}).to_csv("data.csv", index=False)
    printed = train("fisher").out
    assert printed.startswith("Fitted fisher to 60 rows.\n")
    assert f"{stats.linregress(load, load + noise).slope:.10g}" in printed
    cli("predict", "model", "data.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert 54 <= out["volts"].between(out["volts_low"], out["volts_high"]).sum() < 60


def test_calibrate_gives_a_line_its_ranges(train, cli):
    train("deming")
    refused = cli("calibrate", "model", "data.csv", "--out", "second")
    assert (refused.status, "10 of these 10 rows" in refused.err) == (2, True)
    assert not Path("second").exists()
    pd.DataFrame({"load": LOAD, "volts": VOLTS + 0.1 * np.sin(LOAD)}).to_csv("new.csv", index=False)
    assert cli("calibrate", "model", "new.csv", "--out", "second").status == 0
    cli("predict", "second", "new.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert out["volts"].between(out["volts_low"] - 1e-9, out["volts_high"] + 1e-9).all()


def test_invert_turns_readings_into_values(train):
    train("fisher")
    invert(Path("model"), Path("data.csv"), Path("out.csv"), reading_uncertainty="0.2")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["load_pred"], (VOLTS - LINE.intercept) / LINE.slope)
    np.testing.assert_allclose(out["load_var_aleatoric"], (0.2 / LINE.slope) ** 2)


def test_a_config_gives_a_formula(train, tmp_path):
    (tmp_path / "curve.yaml").write_text("function: a + b * x\ninitial: {a: 0, b: 1e-1}\n")
    assert train("fisher", "volts", "--config", "curve.yaml").status == 0
    values = Regressor.load("model").coefficients().values
    np.testing.assert_allclose(values, [LINE.intercept, LINE.slope])


@pytest.mark.parametrize(
    ("method", "target", "labels", "column"),
    [
        ("version-space", "kind", ["light", "heavy"], "kind_plausibility_heavy"),
        ("reliable", "kind", ["light", "heavy"], "kind_plausibility_heavy"),
        ("ensemble", "kind", ["light", "heavy"], "kind_probability_heavy"),
        ("ensemble", "on", [0, 1], "on_probability_1"),
    ],
)
def test_labels_make_a_classifier(train, cli, tmp_path, method, target, labels, column):
    assert train(method, target).status == 0
    (tmp_path / "new.csv").write_text("load\n1\n10\n5.5\n")
    assert cli("predict", "model", "new.csv", "--out", "out.csv").status == 0
    out = pd.read_csv("out.csv")
    assert out[f"{target}_pred"][:2].tolist() == labels
    assert out[column][0] < 0.2 < 0.8 < out[column][1]
    if method != "ensemble":
        assert out["kind_set"].tolist() == ["light", "heavy", "heavy|light"]


@pytest.mark.parametrize(("column", "cell"), [("load", ""), ("volts", "two"), ("volts", "")])
def test_a_bad_cell_is_named_by_line_and_column(train, tmp_path, column, cell):
    table = pd.read_csv("data.csv", dtype=str)
    table.loc[3, column] = cell
    table.to_csv("data.csv", index=False)
    outcome = train("ensemble")
    assert outcome.status == 2
    assert f"line 5 of data.csv, column '{column}'" in outcome.err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("mass=0.1", "The features are 'load'"),
        ("load", "FEATURE=COL_OR_VALUE"),
        ("load=-1", "0 or more"),
        ("load=spread", "no column 'spread'"),
        ("load=0.1:trapezium", "one of normal, rectangular, triangular"),
        ("load=2%", "plain number"),
    ],
)
def test_a_bad_input_uncertainty_writes_nothing(train, cli, tmp_path, option, message):
    train("fisher")
    outcome = cli("predict", "model", "data.csv", "--out", "out.csv", "--input-uncertainty", option)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not (tmp_path / "out.csv").exists()


def test_a_coverage_factor_alone_gives_the_budget_and_far_rows_are_flagged(train, cli):
    train("fisher")
    Path("new.csv").write_text("load\n1\n10\n10.5\n")
    outcome = cli("predict", "model", "new.csv", "--out", "out.csv", "--coverage-factor", 2)
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["volts_expanded"], 2 * out["volts_var"] ** 0.5)
    assert "expanded (k = 2)" in outcome.out
    assert out["volts_extrapolated"].tolist() == [False, False, True]
    assert "first line 4 of new.csv" in outcome.err


def test_stated_uncertainties_reach_the_fit_the_plot_and_invert(train, cli):
    stated = ("--target-uncertainty", "0.01", "--feature-uncertainty", "load=u")
    outcome = train("deming", "volts", *stated, "--plot", "fit.svg")
    york = Regressor("deming")
    york.fit(LOAD[:, None], VOLTS, target_uncertainty=0.01, feature_uncertainty=LOAD / 100)
    assert f"χ² = {york.chi_squared().value:.6g} on 8 degrees" in outcome.out
    assert "disagrees" in outcome.err
    assert "residual" in Path("fit.svg").read_text("utf-8")
    Path("new.csv").write_text("volts\n4\n40\n")
    assert "1 of 2 readings" in cli("invert", "model", "new.csv", "--out", "out.csv").err
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["load_var"], york.invert([4, 40]).variance)
    assert out["load_extrapolated"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("volts", ["--target-uncertainty", "on"], "line 2 of data.csv is 0"),
        ("volts", ["--target-uncertainty", "1"] * 2, "once for each --target"),
        ("volts", ["--plot", "fit.txt"], ".png, .svg or .pdf"),
        ("kind", ["--plot", "fit.png"], "not of classes"),
    ],
)
def test_bad_training_options_save_nothing(train, target, options, message):
    outcome = train("fisher" if target == "volts" else "reliable", target, *options)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not Path("model").exists()


def test_predict_takes_correlated_features(train, cli):
    cli(
        "train",
        "data.csv",
        *("--features", "load,on", "--target", "volts", "--method", "fisher"),
        "--out",
        "model",
    )
    stated = ("--input-uncertainty", "load=0.1:triangular", "--input-uncertainty", "on=0.2")
    cli(
        "predict",
        "model",
        "data.csv",
        "--out",
        "out.csv",
        *stated,
        "--input-correlation",
        "On, load=-0.5",
    )
    a, b = Regressor.load("model").coefficients().values[1:] * [0.1, 0.2]
    np.testing.assert_allclose(pd.read_csv("out.csv")["volts_var_input"], a**2 + b**2 - a * b)
