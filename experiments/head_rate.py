"""How the head's learning rate matters for labels, classes and scores.

python experiments/head_rate.py DATA > experiments/results/head-rate.csv

DATA holds nlupp, clinc150 and asap-sas. Each rate is one member of one `text.fit`, with the top two
layers of MiniLM-L6 and otherwise the defaults. The members are judged on held-out training rows.
"""

import sys
from pathlib import Path

import numpy as np
import optax
import pandas as pd
from flax import nnx
from sklearn.metrics import f1_score

from jaxuq import functional, text

HEAD_RATES = [1e-4, 1e-3, 1e-2, 3e-2]
DATA = Path(sys.argv[1])
backbone = text.load_backbone("sentence-transformers/all-MiniLM-L6-v2", trained_layers=2)


def report(task, measure, width, loss, texts, targets, held_out, judge):
    texts, rates = np.array(texts, object), HEAD_RATES
    ensemble = text.fit(
        backbone,
        lambda inputs, rngs: nnx.Linear(inputs, width, rngs=rngs),
        loss,
        texts[~held_out],
        targets[~held_out],
        members=len(rates),
        seed=[0] * len(rates),
        head_learning_rate=rates,
    )
    figures = [judge(own, targets[held_out]) for own in text.apply(ensemble, texts[held_out])]
    print(task, measure, *(f"{figure:.3f}" for figure in figures), sep=",", flush=True)


def label_loss(outputs, labels):
    return optax.sigmoid_binary_cross_entropy(outputs, labels).sum(axis=1)


def score_loss(outputs, scores):
    return functional.gaussian_nll(*outputs.T, scores)


print("task", "measure", *HEAD_RATES, sep=",")
table = pd.read_csv(DATA / "nlupp/banking.csv", keep_default_na=False)
labels = table.intents.str.get_dummies(";").drop(columns="", errors="ignore").to_numpy(np.float32)
report(
    *("NLU++", "micro F1", labels.shape[1], label_loss, table.text, labels),
    held_out=table.fold.to_numpy() < 4,
    judge=lambda outputs, labels: f1_score(labels, outputs > 0, average="micro"),
)

table = pd.read_csv(DATA / "clinc150/train.csv")[:3000]
classes, loss = pd.factorize(table.intent)[0], optax.softmax_cross_entropy_with_integer_labels
report(
    *("CLINC150", "accuracy", 30, loss, table.text, classes),
    held_out=np.arange(3000) % 5 > 0,
    judge=lambda outputs, classes: np.mean(outputs.argmax(axis=1) == classes),
)

table = pd.read_csv(DATA / "asap-sas/train_rel_2.tsv", sep="\t", keep_default_na=False)
table = table[table.EssaySet == 9]
scores = ((table.Score1 - table.Score1.mean()) / table.Score1.std()).to_numpy(np.float32)
report(
    *("ASAP-SAS 9", "RMSE in deviations", 2, score_loss, table.EssayText, scores),
    held_out=np.arange(len(table)) % 5 == 0,
    judge=lambda outputs, scores: np.sqrt(np.mean((outputs[:, 0] - scores) ** 2)),
)
