"""Quantiles of ASAP-SAS scores: python experiments/quantile_head.py train_rel_2.tsv [SET]"""

import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

from jaxuq import text

QUANTILES = np.float32([0.1, 0.5, 0.9])
table = pd.read_csv(sys.argv[1], sep="\t", keep_default_na=False)
table = table[table.EssaySet == int([*sys.argv, 10][2])].sample(frac=1, random_state=0)
test, train = table[:400], table[400:]


def pinball(outputs, scores):
    errors = scores[:, None] - outputs
    return jnp.maximum(QUANTILES * errors, (QUANTILES - 1) * errors).mean(axis=1)


backbone = text.load_backbone("sentence-transformers/all-MiniLM-L6-v2", trained_layers=2)
head = lambda width, rngs: nnx.Linear(width, len(QUANTILES), rngs=rngs)  # noqa: E731
ensemble = text.fit(backbone, head, pinball, train.EssayText, train.Score1, learning_rate=3e-4)
low, median, high = text.apply(ensemble, test.EssayText).mean(axis=0).T
print(f"Mean absolute error of the median: {np.abs(median - test.Score1).mean():.3f}")
print(f"Scores in the 80% range: {test.Score1.between(low.round(), high.round()).mean():.0%}")
