"""Saved models must go on giving the same predictions. Never save them again."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxuq.methods.measurement.registry import METHODS
from jaxuq.tables.predicting import load_model

FOLDER = Path(__file__).parent / "measurement"
EXPECTED = {
    name: fields
    for file in FOLDER.glob("predictions*.json")
    for name, fields in json.loads(file.read_text("utf-8")).items()
}


@pytest.mark.parametrize("name", sorted({*METHODS, *EXPECTED}))
def test_a_saved_model_predicts_as_it_did(name):
    found = load_model(FOLDER / name).predict_distribution([[0.5], [2.0], [6.0]])
    for field, expected in EXPECTED[name].items():
        if field == "label":
            assert found.label.tolist() == expected
        else:
            np.testing.assert_allclose(getattr(found, field), expected, rtol=1e-3, atol=1e-5)
