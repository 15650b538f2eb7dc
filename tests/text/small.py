"""A head, a loss and answers that the tests of the text layer share."""

import numpy as np
from flax import nnx

from jaxuq.text import MemberBatches, Options
from jaxuq.text.arguments import Trial, read_heads
from jaxuq.text.starting import prepare
from jaxuq.training.arrays import named_leaves
from tests.tiny import answers

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
# Kept programs let tests of equal shapes compile once.
EXACT = Options(precision="float32", keep_programs=True)
TEXTS, SCORES = answers(96, noise=0)
TARGETS = {"score": np.float32(SCORES)}
NEW, NEW_SCORES = answers(40, seed=1, noise=0)
RUN = {"members": 2, "epochs": 12, "learning_rate": 1e-2, "options": EXACT}


def make_head(width, rngs):
    return nnx.Linear(width, 2, rngs=rngs)


def loss(outputs, targets):
    return (outputs[:, 0] - targets["score"]) ** 2 + 0.1 * outputs[:, 1] ** 2


def uneven_answers(rows, seed=0):
    """From an empty answer to one of 40 words, and targets that hold each answer's number."""
    texts, scores = answers(rows, seed)
    words = np.random.default_rng(seed).choice([1, 3, 6, 10, 17, 40], rows)
    texts = [" ".join((text.split() * 4)[:n]) for text, n in zip(texts, words, strict=True)]
    return ["", *texts[1:]], {"score": np.float32(scores), "number": np.arange(rows)}


def trained_weights(module):
    return named_leaves(nnx.to_pure_dict(nnx.state(module, nnx.Param)))


def prepared(backbone, encoded, targets, members, options=None):
    """A run before its first step, and its batches."""
    batches = MemberBatches(encoded, targets, [np.arange(len(encoded))] * members)
    trial = Trial(backbone, make_head, loss, targets)
    return prepare(
        trial,
        read_heads(trial.make_head, 1),
        batches,
        None,
        {},
        np.array(1),
        None,
        options or Options(),
    ), batches
