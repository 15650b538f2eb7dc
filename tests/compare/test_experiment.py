import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import norm, ttest_rel
from sklearn.linear_model import LinearRegression
from sklearn.metrics import cohen_kappa_score, log_loss, roc_auc_score

from experiments import cost_table, promises
from jaxuq.compare import experiment, fitting
from jaxuq.compare.config import read_comparison
from jaxuq.compare.folds import off_topic_rows, read_folded_data, rows_out_of_range
from jaxuq.compare.store import load_results
from jaxuq.core.errors import InputError
from jaxuq.methods.scoring.registry import METHODS
from tests.test_docs import blocks

NUMERIC = {"data": "line.csv", "features": ["x"], "target": "y", "methods": ["fisher"]}
TEXT = {"data": "answers.csv", "text": "answer", "target": ["a", "b"], "per": "question"}
TEXT |= {"methods": ["ridge"], "folds": 2}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """Question 1 has the items a and b, and question 2 only a."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    x = generator.normal(size=60)
    y = 2 * x + generator.normal(size=60)
    pd.DataFrame({"x": x, "y": y, "part": np.arange(60) % 3}).to_csv("line.csv", index=False)
    has = generator.random((240, 2)) < 0.5
    answers = [f"the {'sun' if sun else 'wind'} makes {'vapour' if v else 'mud'}" for sun, v in has]
    marks = has ^ (generator.random((240, 2)) < 0.1)
    question = np.arange(240) % 2 + 1
    columns = {"a": marks.sum(axis=1), "b": np.where(question == 1, marks[:, 1] / 2, np.nan)}
    pd.DataFrame({"question": question, "answer": answers} | columns).to_csv("answers.csv")


def config(base, **changes):
    Path("config.yaml").write_text(yaml.safe_dump(base | changes))
    return Path("config.yaml")


@pytest.fixture
def compare(monkeypatch):
    """Runs a config without its plots, which take most of the time."""
    monkeypatch.setattr(experiment, "draw_plots", lambda *arguments: None)
    return lambda base, **changes: experiment.run_comparison(config(base, **changes), Path("out"))


def test_numeric_tables_agree_with_scikit_learn_and_scipy(cli):
    methods = ["fisher", {"method": "fisher", "label": "few", "max_train_rows": 5}]
    path = config(NUMERIC, methods=methods, baseline="fisher", fold_column="part", calibration=0)
    outcome = cli("compare", path, "--out", "out")
    assert (outcome.status, outcome.out) == (0, Path("out/results.md").read_text("utf-8"))
    data, folds = pd.read_csv("line.csv"), pd.read_csv("out/folds.csv", index_col="method")
    for part, result in enumerate(r for r in load_results("out") if r.label == "fisher"):
        train, test = data[data.part != part], data[data.part == part]
        mean = LinearRegression().fit(train[["x"]], train.y).predict(test[["x"]])
        nll = -norm.logpdf(test.y, mean, np.sqrt(result.prediction.variance)).mean()
        expected = [np.sqrt(np.mean((mean - test.y) ** 2)), nll]
        np.testing.assert_allclose(
            folds.loc["fisher"].iloc[part][["rmse", "nll"]].tolist(), expected
        )
    p_value = pd.read_csv("out/results.csv", index_col="method").rmse_p["few"]
    assert p_value == pytest.approx(ttest_rel(folds.rmse["few"], folds.rmse["fisher"]).pvalue)
    assert Path("out/metrics.png").read_bytes().startswith(b"\x89PNG")


def test_several_tables_are_compared_by_ratios_on_the_same_folds(capsys):
    line = pd.read_csv("line.csv")
    pd.DataFrame({"u": line.x, "v": line.part, "y": 1000 * line.y}).to_csv("large.csv")
    tables = ["line.csv", {"data": "large.csv", "features": ["u", "v"]}]
    methods = ["fisher", {"method": "gp", "run_folds": 2}]
    path = config(NUMERIC, tables=tables, methods=methods, baseline="fisher")
    report = experiment.run_comparison(path, Path("out"))
    folds = pd.read_csv("out/folds.csv", index_col=["method", "item", "fold"])
    assert folds.index.unique("item").tolist() == ["line/y", "large/y"]
    overall = pd.read_csv("out/results.csv", index_col="method")
    assert overall.relative_rmse["gp"] == pytest.approx(
        (folds.rmse["gp"] / folds.rmse["fisher"]).mean()
    )
    assert "| Relative RMSE | NLL" in report
    # A GP keeps its rows, and a line is least sure beyond its range.
    assert overall.megabytes["gp"] > 38 * 38 * 8e-6 > overall.megabytes["fisher"]
    assert overall.ood_auc["fisher"] > 0.95
    for result in load_results("out"):
        found, row = result.prediction, folds.loc[result.label, result.item, result.fold]
        shape = (2, 20_000, len(found))
        draws = np.random.default_rng(0).normal(found.mean, found.variance**0.5, shape)
        crps = np.abs(draws - result.truth).mean() - np.abs(draws[0] - draws[1]).mean() / 2
        assert row.crps == pytest.approx(crps, rel=0.02)
        doubts = np.r_[found.epistemic, result.unusual]
        unusual = np.arange(len(doubts)) >= len(found)
        assert row.ood_auc == pytest.approx(roc_auc_score(unusual, doubts))
    assert Path("out/cost.png").read_bytes().startswith(b"\x89PNG")
    cost_table.main(["out/results.csv", "--figure", "cost.png"])
    assert f"| `gp` | {overall.relative_rmse['gp']:.3f}" in capsys.readouterr().out


def test_time_spent_waiting_counts_on_the_clock_and_not_on_the_processor(compare, monkeypatch):
    clock, processor, fit_many = [0.0], [0.0], fitting.fit_many

    def slow(model, data):
        clock[0] += 50
        processor[0] += 10
        return fit_many(model, data)

    clocks = SimpleNamespace(perf_counter=lambda: clock[0], process_time=lambda: processor[0])
    monkeypatch.setattr(fitting, "time", clocks)
    monkeypatch.setattr(fitting, "fit_many", slow)
    compare(NUMERIC)
    assert {(r.seconds, r.cpu_seconds) for r in load_results("out")} == {(10, 2)}


def test_an_unusual_row_is_a_test_row_with_one_feature_out_of_range():
    path = config(NUMERIC, features=["x", "part"])
    (data,) = read_folded_data(read_comparison(path), encoding="utf-8", sheet=None)
    for fold in data.folds:
        moved, train = rows_out_of_range(data, fold), data.inputs[fold.train]
        changed = moved != data.inputs[fold.test]
        assert (changed.sum(axis=1) == 1).all()
        beyond = np.maximum(moved - train.max(0), train.min(0) - moved) / train.std(0)
        assert ((beyond[changed] >= 1) & (beyond[changed] <= 3)).all()


def test_text_metrics_agree_with_scikit_learn_for_each_item(compare):
    report = compare(TEXT)
    folds = pd.read_csv("out/folds.csv", index_col=["item", "fold"])
    assert folds.index.unique("item").tolist() == ["1/a", "1/b", "2/a"]
    assert "| QWK by item | 1/a " in report
    data = pd.read_csv("answers.csv")
    for result in load_results("out"):
        np.testing.assert_array_equal(result.truth, data[result.target][result.rows])
        human, machine = map(result.scale.index, (result.truth, result.prediction.score))
        row = folds.loc[result.item, result.fold]
        assert row.qwk == pytest.approx(cohen_kappa_score(human, machine, weights="quadratic"))
        assert row.qwk > 0.4
        assert row.p_error_auc == pytest.approx(
            roc_auc_score(human != machine, result.prediction.p_error)
        )
        probabilities = result.prediction.probabilities[:, : result.scale.count]
        assert row.nll == pytest.approx(log_loss(human, probabilities))
        gaps = probabilities.cumsum(1) - (np.arange(result.scale.count) >= human[:, None])
        assert row.crps == pytest.approx(result.scale.step * np.square(gaps).sum(1).mean())
    promises.main(["out", "--method", "ridge", "--samples", "3", "--out", "promises.csv"])
    assert set(pd.read_csv("promises.csv")["item"]) == {"1/a", "1/b", "2/a", "all together"}


def test_scorers_run_beside_the_floor_and_are_tested_against_the_ensemble(
    tiny_encoder, monkeypatch
):
    monkeypatch.setattr(METHODS, "_registered", {})
    exec(blocks("docs/own-module.md", "python")[-1], {})  # It registers "median".
    settings = {"encoder": str(tiny_encoder), "members": 2, "epochs": 1}
    methods = ["gaussian", "ensemble", "median"]
    path = config(TEXT, methods=methods, settings=settings, questions=[1], run_folds=1)
    report = experiment.run_comparison(path, Path("out"))
    results = pd.read_csv("out/results.csv", index_col="method")
    assert results.index.tolist() == ["ridge", "gaussian", "ensemble", "median"]
    # The median of two members is their mean.
    assert results.rmse["median"] == pytest.approx(results.rmse["ensemble"])
    items = pd.read_csv("out/items.csv", index_col="method")
    expected = ttest_rel(items.rmse["ridge"], items.rmse["ensemble"]).pvalue
    assert results.rmse_p["ridge"] == pytest.approx(expected)
    assert (f"{results.rmse['ridge']:.3f}*" in report) == (expected < 0.05)
    assert Path("out/uncertainty.png").exists()
    assert results.megabytes["ensemble"] > results.megabytes["gaussian"] > 0
    assert results.ood_auc["ridge"] == 0.5
    for result in load_results("out"):
        if result.label == "ensemble":
            doubts = np.r_[result.prediction.epistemic, result.unusual]
            auc = roc_auc_score(np.arange(len(doubts)) >= len(result.truth), doubts)
            assert items[items["item"] == result.item].ood_auc["ensemble"] == pytest.approx(auc)


def test_only_what_is_missing_or_changed_is_trained(compare, monkeypatch):
    fitted, fit_many = [], fitting.fit_many

    def counting(model, data):
        fitted.extend([model.method] * len(data))
        return fit_many(model, data)

    def trains(**changes):
        fitted.clear()
        compare(NUMERIC, **changes)
        return len(fitted)

    monkeypatch.setattr(fitting, "fit_many", counting)
    assert trains(run_folds=2) == 2
    assert trains() == 3
    assert trains(methods=[{"method": "fisher", "label": "renamed"}, "deming"]) == 5
    assert set(fitted) == {"deming"}
    assert trains(calibration=0.3) == 5
    for path in Path("out/folds").glob("*/y.fold0.*"):
        path.write_bytes(path.read_bytes()[:100])
    assert trains() == 1
    Path("line.csv").write_text(Path("line.csv").read_text() + "1,2,0\n")
    assert trains() == 5


def test_a_changed_methods_folds_of_two_releases_are_never_mixed(compare, monkeypatch, caplog):
    monkeypatch.setattr(experiment, "CHANGED_METHODS", {("fisher", False)})
    with monkeypatch.context() as earlier:
        earlier.setattr(experiment.jaxuq, "__version__", "0.2.0")
        compare(NUMERIC, methods=["fisher", "deming"], run_folds=2)
    compare(NUMERIC, methods=["fisher", "deming"], run_folds=2)
    assert "The results of fisher are those of version 0.2.0" in caplog.text
    compare(NUMERIC, methods=["fisher", "deming"], run_folds=3)
    kept = [len(list(Path("out/folds", name).iterdir())) for name in ("fisher", "deming")]
    assert kept == [2 + 3, 3]


def test_folds_part_the_rows_whatever_other_questions_are_listed():
    def tasks(**changes):
        comparison = read_comparison(config(TEXT, folds=3, max_rows=50, **changes))
        return read_folded_data(comparison, encoding="utf-8", sheet=None)

    (_, among), (alone,) = tasks(), tasks(questions=[2])
    np.testing.assert_equal(among.folds, alone.folds)
    off_topic = off_topic_rows(alone, alone.folds[0])
    assert pd.read_csv("answers.csv").question[off_topic].tolist() == [1] * 17
    tested = np.concatenate([fold.test for fold in alone.folds])
    assert len(set(tested)) == len(tested) == 50
    assert all(sorted([*fold.train, *fold.test]) == sorted(tested) for fold in alone.folds)
    assert [task.targets for task in tasks(separate_targets=True)] == [["a"], ["b"], ["a"]]


def test_given_splits_are_used_and_must_not_leak(compare):
    Path("s.json").write_text(json.dumps([{"train": list(range(50)), "test": [57, 52]}]))
    compare(NUMERIC, splits="s.json")
    assert load_results("out")[0].rows.tolist() == [57, 52]
    for test, message in (([1], "trains on"), ([60], "outside 0 to 59"), ("x", "JSON list")):
        Path("s.json").write_text(json.dumps([{"train": [0, 1, 2], "test": test}]))
        with pytest.raises(InputError, match=message):
            compare(NUMERIC, splits="s.json")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fold": 3}, "Did you mean folds"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 500}, "too few"),
        ({"methods": ["ensembel"]}, "no method 'ensembel'"),
        ({"methods": ["ridge", "ridge"]}, "own label"),
        ({"methods": ["gaussian"], "settings": {"epoch": 1}}, "no setting 'epoch'"),
        ({"questions": [3]}, "no question '3'"),
        ({"features": ["a"]}, "either text or features"),
        ({"tables": ["a/x.csv", "b/x.csv"]}, "different names"),
        ({"tables": [{"feature": "x"}]}, "Did you mean features"),
        ({"baseline": "gp"}, "not among"),
    ],
)
def test_a_faulty_config_is_refused_before_any_work(compare, changes, message):
    with pytest.raises(InputError, match=message):
        compare(TEXT, **changes)
    assert not Path("out").exists()


def test_a_code_among_the_scores_stops_the_run_unless_the_scale_has_it(compare):
    answers = pd.read_csv("answers.csv")
    answers.loc[4, "a"] = 9
    answers.to_csv("answers.csv", index=False)
    with pytest.raises(InputError, match=r"line 6 of answers.csv, column 'a': 9 .*`scale`"):
        compare(TEXT)
    assert not Path("out").exists()
    path = config(TEXT, scale="a=0:9:1")
    first, _ = read_folded_data(read_comparison(path), encoding="utf-8", sheet=None)
    assert list(map(str, first.scales)) == ["0:9:1", "0:0.5:0.5"]


def test_a_folder_of_other_files_is_left_alone(compare):
    Path("out").mkdir()
    Path("out/results.md").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        compare(NUMERIC)


@pytest.mark.parametrize("name", ["asap-sas", "asap-aes", "ellipse", "riken"])
def test_the_shipped_configs_are_valid(name):
    comparison = read_comparison(Path(__file__).parents[2] / "configs" / f"{name}.yaml")
    fitting.check_methods(comparison)
    assert {"ridge", "ensemble"} <= {entry.label for entry in comparison.methods}


def test_no_fold_trains_on_a_copy_of_its_test_rows_and_scores_may_be_words():
    grades = np.array(["low", "fair", "high"])[np.arange(30) % 3]
    once = pd.DataFrame({"answer": [f"answer {n}" for n in range(30)], "a": grades})
    pd.concat([once] * 2).to_csv("answers.csv", index=False)
    path = config(TEXT, target="a", per=None, scale="low,fair,high", folds=5)
    (data,) = read_folded_data(read_comparison(path), encoding="utf-8", sheet=None)
    assert data.truth[:3, 0].tolist() == [0, 1, 2]
    assert all(set(train % 30) == set(range(30)) - set(test % 30) for train, test in data.folds)
