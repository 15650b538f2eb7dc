"""Checkpoints and comparisons that release 0.1.0 wrote go on. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxuq import Regressor
from jaxuq.compare import experiment, fitting
from jaxuq.measurement.regressor import fit_in_place

HERE = Path(__file__).parent
# What that release predicted after a run that was never stopped.
UNBROKEN = json.loads((HERE / "table_checkpoints" / "predictions.json").read_text("utf-8"))
SETTINGS = {"ensemble": {"hidden": 4}, "deep-gp": {"inducing": 4, "batch_size": 32}}
X = np.linspace(-2, 2, 200)[:, None]
Y = X[:, 0] ** 3 + np.arange(200) * 37 % 11 / 10


@pytest.mark.parametrize("method", SETTINGS)
def test_a_released_checkpoint_resumes_to_the_unbroken_result(method, tmp_path, caplog):
    folder = shutil.copytree(HERE / "table_checkpoints" / method, tmp_path / method)
    model = Regressor(method, members=2, epochs=70, calibration=0, settings=SETTINGS[method])
    with caplog.at_level("INFO", "jaxuq"):
        fit_in_place([model], [(X, Y)], folder, resume=True)
    assert "Resuming at step 198 " in caplog.text
    found = model.predict_distribution([[-1.0], [0.5], [3.0]])
    for field, expected in UNBROKEN[method].items():
        np.testing.assert_allclose(getattr(found, field), expected, rtol=1e-2)


def test_a_released_comparison_is_reported_without_training_again(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "comparison", tmp_path / "comparison"))
    monkeypatch.delattr(fitting, "fit_many")
    monkeypatch.setattr("jaxuq.__version__", "0.1.0")  # Another version trains again by design.
    released = pd.read_csv("out/folds.csv")
    experiment.run_comparison(Path("config.yaml"), Path("out"))
    pd.testing.assert_frame_equal(pd.read_csv("out/folds.csv")[released.columns], released)
