"""Methods from outside the package."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxuq import Classifier, InputError, Regressor, Scorer, register_method
from jaxuq.compare.experiment import run_comparison
from jaxuq.methods.measurement import registry
from jaxuq.methods.registry import installed_methods
from jaxuq.methods.scoring.registry import METHODS as SCORING_METHODS
from tests.tiny import answers

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from jaxuq.methods.measurement import Estimate, Method, positive
from jaxuq.functional.moments import Moments
from jaxuq.methods import scoring

@dataclass(frozen=True)
class Average(Method):
    noise: float = positive(1.0)

    def fit(self, x, y, seed):
        return {"mean": np.array(y.mean()), "rows": np.array(len(y))}

    def predict(self, state, x):
        ones = np.ones(len(x))
        return Estimate(state["mean"] * ones, self.noise * ones, ones / state["rows"])

def count_levels(train, validation):
    return {"counts": np.bincount(scoring.gather(train, lambda one: one.human)) + 0.0}

def guess(state, outputs):
    chances = np.tile(state["counts"] / state["counts"].sum(), (len(outputs.rows), 1))
    mean = chances @ outputs.units
    variance = chances @ outputs.units**2 - mean**2
    return outputs.prediction(chances, Moments(mean, None, None, variance))

GUESS = scoring.Method(scoring.Objective(gaussian=1.0), count_levels, guess, single=True)
"""
X, Y = np.arange(10.0)[:, None], np.arange(10.0) ** 2


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package with the methods average and guess, and one that does not import."""
    (tmp_path / "average_plugin.py").write_text(PLUGIN)
    about = tmp_path / "average_plugin-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: average-plugin\nVersion: 1.0\n")
    entries = "[jaxuq.methods]\naverage = average_plugin:Average\nbroken = average_plugin:Lost\n"
    entries += "guess = average_plugin:GUESS\n"
    (about / "entry_points.txt").write_text(entries)
    np.savetxt(tmp_path / "rows.csv", np.c_[X, Y], delimiter=",", header="x,y", comments="")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    installed_methods.cache_clear()
    yield
    installed_methods.cache_clear()
    registry.METHODS._registered.clear()
    SCORING_METHODS._registered.clear()
    sys.modules.pop("average_plugin", None)


@pytest.mark.usefixtures("plugin")
def test_a_registered_method_fits_saves_and_loads_by_its_name_alone():
    from average_plugin import Average

    register_method("mine", Average)
    Regressor("mine", settings={"noise": 2}).fit(X, Y).save("model")
    found = Regressor.load("model").predict_distribution(X)
    np.testing.assert_allclose([found.mean[0], found.aleatoric[0]], [Y.mean(), 2 * Y.var()])
    assert "average" not in Path("model/model.json").read_text().lower()
    with pytest.raises(InputError, match="classifier has no method 'mine'"):
        Classifier("mine").fit(X, Y > 9)
    registry.METHODS._registered.clear()
    with pytest.raises(InputError, match="register_method"):
        Regressor.load("model")


@pytest.mark.usefixtures("plugin")
def test_a_model_cannot_name_code_to_import():
    Regressor("fisher").fit(X, Y).save("model")
    assert "average_plugin" not in sys.modules
    description = json.loads(Path("model/model.json").read_text())
    description["parameters"]["method"] = "average_plugin:Average"
    Path("model/model.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="has no method"):
        Regressor.load("model")


@pytest.mark.usefixtures("plugin")
def test_an_entry_point_serves_the_command_line_and_compare(cli, monkeypatch):
    arguments = ["rows.csv", "--features", "x", "--target", "y", "--out", "model"]
    trained = cli("train", *arguments, "--method", "average")
    assert "Fitted average to 10 rows" in trained.out
    assert "broken (average_plugin:Lost) failed to load" in trained.err
    Path("c.yaml").write_text("data: rows.csv\nfeatures: x\ntarget: y\nmethods: [average]\n")
    monkeypatch.setattr("jaxuq.compare.experiment.draw_plots", lambda *arguments: None)
    assert "| average |" in run_comparison(Path("c.yaml"), Path("out"))


@pytest.mark.usefixtures("plugin")
def test_a_scoring_method_from_outside_serves_a_scorer_and_compare(tiny_encoder, monkeypatch):
    from average_plugin import GUESS

    texts, scores = answers(80)
    register_method("mine", GUESS)
    Scorer("mine", encoder=tiny_encoder, epochs=1).fit(texts, scores).save("model")
    found = Scorer.load("model").predict_distribution(texts)
    assert np.ptp(found.mean) == 0
    assert found.mean[0] == pytest.approx(scores.mean(), abs=0.25)
    assert "plugin" not in Path("model/model.json").read_text()
    SCORING_METHODS._registered.clear()
    with pytest.raises(InputError, match="register_method"):
        Scorer.load("model")

    rows = [f"{answer},{score}" for answer, score in zip(texts, scores, strict=True)]
    Path("answers.csv").write_text("\n".join(["answer,score", *rows]))
    config = {"data": "answers.csv", "text": "answer", "target": "score", "run_folds": 1}
    config |= {"methods": ["guess"], "settings": {"encoder": str(tiny_encoder), "epochs": 1}}
    Path("c.yaml").write_text(json.dumps(config))
    monkeypatch.setattr("jaxuq.compare.experiment.draw_plots", lambda *arguments: None)
    assert "| guess " in run_comparison(Path("c.yaml"), Path("out"))


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("gp", registry.METHODS["fisher"], "belongs to a method of jaxuq"),
        ("a b", registry.METHODS["fisher"], "name must be"),
        ("mine", registry.METHODS["fisher"](), "method must be"),
        ("mine", registry.Method, "method must be"),
    ],
)
def test_a_bad_registration_is_refused(name, method, message):
    with pytest.raises(InputError, match=message):
        register_method(name, method)
