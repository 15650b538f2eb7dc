"""Scorers of format 1, with the predictions that they gave when they were saved.

Every later release must open them. Never regenerate them: add a folder for a new format.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxuq import Scorer

FOLDER = Path(__file__).parent / "scoring"
SAVED = json.loads((FOLDER / "predictions.json").read_text())


@pytest.mark.parametrize("name", SAVED["models"])
def test_a_saved_scorer_predicts_as_it_did(name):
    saved = SAVED["models"][name]
    found = Scorer.load(FOLDER / name).predict_distribution(SAVED["texts"], **saved["inputs"])
    assert found.forced.tolist() == saved["forced"]
    for field, expected in saved["prediction"].items():
        np.testing.assert_allclose(getattr(found, field), expected, atol=2e-4, err_msg=field)
