"""What a user of commit 11b24f4 wrote, by its docs. The files beside this one are its results."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx

import jaxuq
from jaxuq import text

DATA = json.loads((Path(__file__).parent / "data.json").read_text("utf-8"))
TEXTS, SCORES, NEW = DATA["texts"], np.float32(DATA["scores"]), DATA["new"]
X = np.linspace(-2, 2, 200)[:, None]
Y = X[:, 0] ** 3 + np.arange(200) * 37 % 11 / 10
NEW_X = np.float32([[-1.0], [0.5], [3.0]])
ADAM = optax.adam(0.01)
_SETTINGS = {"precision": "float32", "window": 32, "learning_rate": 0.01, "rows_per_ensemble": 30}
SCORERS = {
    "hybrid": {"preset": "fast", "settings": _SETTINGS},
    "ensemble": {"preset": "paper", "settings": _SETTINGS | {"check_gaming": False}},
    "batch-ensemble": {"preset": "paper", "settings": _SETTINGS | {"check_gaming": False}},
    "mc-dropout": {"preset": "fast", "settings": _SETTINGS | {"check_gaming": False}},
}
BACKBONES = {"whole": {}, "top": {"trained_layers": 1, "pooling": "mean", "with_length": True}}


def scorer_inputs(method, texts):
    if method != "hybrid":
        return {}
    questions = [f"q{number % 2}" for number in range(len(texts))]
    return {"questions": questions, "references": ["sun vapour rises"] * len(texts)}


def fit_scorer(method, checkpoint=None):
    scorer = jaxuq.Scorer(method, encoder="encoder", members=2, epochs=3, **SCORERS[method])
    return scorer.fit(TEXTS, SCORES, **scorer_inputs(method, TEXTS), checkpoint=checkpoint)


def make_head(width, rngs):
    return nnx.Linear(width, 2, rngs=rngs)


def text_loss(outputs, scores):
    return jaxuq.functional.gaussian_nll(*outputs.T, scores)


def fit_text(name, checkpoint=None):
    held_out = np.arange(len(TEXTS)) % 5 == np.arange(2)[:, None]
    return text.fit(
        text.load_backbone("encoder", **BACKBONES[name]),
        make_head,
        text_loss,
        TEXTS,
        SCORES,
        members=2,
        epochs=3,
        learning_rate=[3e-3, 1e-3],
        rows=~held_out,
        validation_rows=held_out,
        checkpoint=checkpoint,
        options=text.Options(precision="float32"),
    )


def new_state():
    def make_module(rngs):
        return nnx.Sequential(nnx.Linear(1, 4, rngs=rngs), nnx.tanh, nnx.Linear(4, 1, rngs=rngs))

    return jaxuq.init_ensemble(make_module, ADAM, jax.random.key(0), members=2)


def module_loss(module, batch, key):
    return (module(batch["x"])[:, 0] - batch["y"]) ** 2


def fit_module(state, checkpoint=None):
    rows, held_out = ({"x": X[first::2], "y": Y[first::2]} for first in range(2))
    return jaxuq.fit_ensemble(
        state, module_loss, ADAM, rows, epochs=4, validation=held_out, checkpoint=checkpoint
    )


def regressor():
    return jaxuq.Regressor(members=2, epochs=70, calibration=0, settings={"hidden": 4})
