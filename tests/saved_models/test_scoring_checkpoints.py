"""Scorers that format 1 stopped part of the way, with the scores of the same runs unbroken.

Every later release must finish them. Never regenerate them: add a folder for a new format.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jaxuq import InputError, Scorer
from jaxuq.core import device
from jaxuq.scoring import presets
from jaxuq.scoring import scorer as scorer_module
from jaxuq.training import recipe_at

FOLDER = Path(__file__).parent / "checkpoints"
SAVED = json.loads((FOLDER / "runs.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "checkpoints"))


@pytest.mark.parametrize("name", SAVED["runs"])
def test_a_released_checkpoint_resumes_to_the_unbroken_result(name, caplog):
    run = SAVED["runs"][name]

    def questions(texts):
        return [f"q{i % run['questions']}" for i in range(len(texts))] if run["questions"] else None

    scorer = Scorer(encoder="encoder", **run["arguments"])
    with caplog.at_level("INFO", "jaxuq"):
        texts = SAVED["texts"]
        scorer.fit(texts, SAVED["scores"], questions=questions(texts), checkpoint=name)
    assert "Resuming at step" in caplog.text
    assert "Ensemble 1 of" not in caplog.text
    if "head_kernels" in run:
        # `hybrid` grows its trees afterwards, and another processor breaks their ties otherwise.
        heads = [
            group.load().arrays()["params/head/kernel/value"] for group in scorer.model_.groups
        ]
        np.testing.assert_allclose(np.ravel(heads), run["head_kernels"], atol=1e-5)
        return
    found = scorer.predict_distribution(SAVED["new"], questions=questions(SAVED["new"]))
    np.testing.assert_allclose(found.mean, run["mean"], atol=1e-3)
    np.testing.assert_allclose(found.variance, run["variance"], rtol=1e-2)


def test_a_released_checkpoint_keeps_the_default_encoder_of_its_release(monkeypatch, caplog):
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(device, "_detect", lambda: device.Device("gpu", "", 16 << 30, True))
        assert presets.default_encoder(["the sun"]) == "FacebookAI/roberta-base"
    released = recipe_at(Path("paper"))
    assert released.default_encoder(["the sun"], on_cpu=False) == "google-bert/bert-base-uncased"
    stand_in = {True: ("encoder", "")}
    monkeypatch.setattr(
        scorer_module, "recipe_at", lambda path: replace(recipe_at(path), encoders=stand_in)
    )
    arguments = SAVED["runs"]["paper"]["arguments"]
    scorer = Scorer(**arguments | {"settings": arguments["settings"] | {"checkpoint_seconds": 0}})
    # The second time, newer saves have replaced the released file.
    with caplog.at_level("INFO", "jaxuq"):
        for _ in range(2):
            scorer.fit(SAVED["texts"], SAVED["scores"], checkpoint="paper")
            assert not Path("paper/state-0.safetensors").exists()
    assert caplog.text.count("Resuming at step") == caplog.text.count("the finished members") == 1


def test_a_released_checkpoint_of_another_run_is_refused():
    scorer = Scorer(encoder="encoder", seed=1, **SAVED["runs"]["paper"]["arguments"])
    with pytest.raises(InputError, match="other data or settings"):
        scorer.fit(SAVED["texts"], SAVED["scores"], checkpoint="paper")
