"""Encoders compared on ASAP-SAS, at a size that a CPU allows.

    python experiments/encoders.py train_rel_2.tsv --out runs/encoders [--sets 5 6]
        [--encoders minilm roberta] [--preset fast] [--pooling summary] [--lora-rank 0]
        [--rate-factor 1]

Of each set, `--rows` answers are cut into two halves. One member with a softmax head trains on
each half and scores the other. Nothing is chosen on either. A run that was stopped goes on, and
the table at the end has every run in the folder.
"""

import argparse
import json
import pickle
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from flax import nnx
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score

from jaxuq import text
from jaxuq.scoring import presets
from jaxuq.scoring.settings import Settings

ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "modernbert": "answerdotai/ModernBERT-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
CHOICES = ["preset", "pooling", "lora_rank", "rate_factor", "rows"]
EPOCHS, RESAMPLES, BASELINE = 5, 1000, "bert"


def loss(logits, scores):
    return optax.softmax_cross_entropy_with_integer_labels(logits, scores)


def make_head(width, rngs, levels):
    """Drawn as a scorer's head is."""
    return nnx.Linear(width, levels, kernel_init=jax.nn.initializers.normal(0.02), rngs=rngs)


def encoded_once(backbone, texts, path):
    """The frozen layers' output is most of the work, and the same for every pooling and rate."""
    if not path.exists():
        encoded = text.encode(backbone, texts, precision="bfloat16")
        path.write_bytes(pickle.dumps(encoded))
    return pickle.loads(path.read_bytes())


def run(whole, encoder, essay_set, table, options):
    """Each answer's score, and what the member that never saw it expects."""
    answers = table[table["EssaySet"] == essay_set].sample(options.rows, random_state=0)
    scores, settings = answers["Score1"].to_numpy(), Settings(lora_rank=options.lora_rank)
    backbone = whole.with_design(
        trained_layers=presets.trained_layers(options.preset, whole.config, settings),
        lora_rank=options.lora_rank,
        pooling=options.pooling,
    )
    cache = options.out / f"{encoder}-{essay_set}-{options.preset}-{options.rows}.pickle"
    encoded = encoded_once(backbone, answers["EssayText"].tolist(), cache)
    rate = options.rate_factor * presets.default_learning_rate(
        options.preset, whole.config, settings
    )
    half = np.arange(len(scores)) % 2
    started = time.process_time()
    ensemble = text.fit(
        backbone,
        partial(make_head, levels=int(scores.max()) + 1),
        loss,
        encoded,
        np.int32(scores),
        members=2,
        epochs=EPOCHS,
        learning_rate=rate,
        head_learning_rate=rate,
        rows=half != np.arange(2)[:, None],
        options=text.Options(precision="bfloat16", fill_batches=True),
    )
    logits = np.empty((len(scores), scores.max() + 1))
    for member in range(2):
        unseen, own = np.flatnonzero(half == member), ensemble.take([member])
        logits[unseen] = text.apply(own, encoded, rows=unseen, precision="bfloat16")[0]
    return {
        "rate": rate,
        "seconds": time.process_time() - started,
        "scores": scores.tolist(),
        "expected": (softmax(logits, axis=1) @ np.arange(scores.max() + 1)).tolist(),
    }


def kappa(scores, expected):
    levels = range(max(scores) + 1)
    return cohen_kappa_score(scores, np.rint(expected), labels=levels, weights="quadratic")


def resampled_kappas(run):
    """The same resamples of a set's answers for every encoder, so that differences are paired."""
    scores, rounded = np.array(run["scores"]), np.rint(run["expected"])
    rows = np.random.default_rng(run["set"]).integers(0, len(scores), (RESAMPLES, len(scores)))
    a, b = scores[rows], rounded[rows]
    return 1 - np.square(a - b).mean(1) / (a.var(1) + b.var(1) + (a.mean(1) - b.mean(1)) ** 2)


def report(runs):
    for choices, alike in runs.groupby(CHOICES, sort=False):
        print("\n" + ", ".join(map("{} {}".format, CHOICES, choices)))
        resampled = {(r["encoder"], r["set"]): resampled_kappas(r) for _, r in alike.iterrows()}
        for encoder, own in alike.groupby("encoder", sort=False):
            kappas = list(map(kappa, own["scores"], own["expected"]))
            each = ", ".join(map("set {} {:.3f}".format, own["set"], kappas))
            errors = map(lambda a, b: np.std(np.subtract(a, b)), own["scores"], own["expected"])
            line = f"  {encoder:11} rate {own['rate'].iloc[0]:.1e}  QWK {each}"
            line += f", mean {np.mean(kappas):.3f}  error's deviation {np.mean(list(errors)):.3f}"
            if encoder != BASELINE and all((BASELINE, s) in resampled for s in own["set"]):
                gains = [resampled[encoder, s] - resampled[BASELINE, s] for s in own["set"]]
                low, high = np.quantile(np.mean(gains, axis=0), [0.025, 0.975])
                line += f"  over {BASELINE} {low:+.3f} to {high:+.3f}"
            print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", type=int, nargs="+", default=[5, 6])
    parser.add_argument("--encoders", nargs="*", choices=ENCODERS, default=list(ENCODERS))
    parser.add_argument("--rows", type=int, default=900)
    parser.add_argument("--preset", choices=presets.PRESETS, default="fast")
    parser.add_argument("--pooling", default="summary")
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--rate-factor", type=float, default=1.0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    table = pd.read_csv(options.table, sep="\t", keep_default_na=False)

    choices = {name: getattr(options, name) for name in CHOICES}
    path = partial("{}-{}-{}.json".format, "-".join(map(str, choices.values())))
    for encoder in options.encoders:
        missing = [s for s in options.sets if not (options.out / path(encoder, s)).exists()]
        whole = text.load_backbone(ENCODERS[encoder]) if missing else None
        for essay_set in missing:
            result = choices | {"encoder": encoder, "set": essay_set}
            result |= run(whole, encoder, essay_set, table, options)
            (options.out / path(encoder, essay_set)).write_text(json.dumps(result))
    report(pd.DataFrame(json.loads(p.read_text()) for p in sorted(options.out.glob("*.json"))))


if __name__ == "__main__":
    main()
