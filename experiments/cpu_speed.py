"""Whole-process times of jaxuq and its PyTorch peers on one ASAP-SAS set, in one run.

    python experiments/cpu_speed.py data/asap-sas/train_rel_2.tsv --set 10

Each contestant trains five members on the same rows, then scores the same answers. jaxuq starts
with an empty compilation cache. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from jaxuq.core import this_device
from jaxuq.text.encoders.source import locate

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PRESETS, PEERS = ("paper", "fast"), ("best", "frozen", "usual")
HERE = Path(__file__).parent


def commands(name, work, options, top_score):
    """The contestant's training command and its prediction command."""
    train, new, model, out = (work / part for part in ("train.csv", "new.csv", name, f"{name}.csv"))
    encoder = locate(options.encoder)
    encoder.fetch("model.safetensors")  # before any clock starts
    shared = ["--encoder", encoder.folder, "--epochs", options.epochs, "--members", options.members]
    if name in PRESETS:
        fit = ["--text", "text", "--target", "score", "--method", "ensemble", "--calibration", 0]
        return (
            ["-m", "jaxuq", "train", train, "--out", model, "--preset", name, *fit, *shared],
            ["-m", "jaxuq", "predict", model, new, "--out", out],
        )
    peer, shared = HERE / "torch_peer.py", [*shared, "--top-score", top_score]
    return (
        [peer, "train", name, train, model, *shared],
        [peer, "predict", name, new, model, "--out", out, *shared],
    )


def seconds(command):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        started = time.perf_counter()
        subprocess.run([sys.executable, *map(str, command)], check=True, env=environment)
        return round(time.perf_counter() - started, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--members", type=int, default=5)
    parser.add_argument("--train-rows", type=int, help="a cap, for short runs")
    parser.add_argument("--predict-rows", type=int, default=800)
    parser.add_argument("--only", nargs="+", choices=PRESETS + PEERS, default=PRESETS + PEERS)
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()

    table = pd.read_csv(options.data, sep="\t", quoting=3, keep_default_na=False)
    table = table[table.EssaySet == options.set].rename(
        columns={"EssayText": "text", "Score1": "score"}
    )
    table = table[["text", "score"]].iloc[np.random.default_rng(0).permutation(len(table))]
    held_out = table.index[::5]
    train = table.drop(held_out)[: options.train_rows]
    new = pd.concat([table.loc[held_out], table.drop(held_out)])[: options.predict_rows]
    results = {
        "set": options.set,
        "epochs": options.epochs,
        "members": options.members,
        "rows": {"train": len(train), "predict": len(new), "held_out": len(held_out)},
        "cpu": this_device().name,
        "cpu_has_bfloat16": this_device().fast_bfloat16,
        "versions": {name: version(name) for name in ("jax", "torch", "transformers")},
        "contestants": {},
    }
    out = options.out or HERE / "results" / f"cpu-speed-set{options.set}.json"
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        train.to_csv(work / "train.csv", index=False)
        new.to_csv(work / "new.csv", index=False)
        for name in options.only:
            training, predicting = map(seconds, commands(name, work, options, table.score.max()))
            scored = pd.read_csv(work / f"{name}.csv")[: len(held_out)]
            qwk = cohen_kappa_score(scored.score, scored.score_mean.round(), weights="quadratic")
            figures = {
                "train_seconds": training,
                "predict_seconds": predicting,
                "qwk": round(qwk, 4),
            }
            results["contestants"][name] = figures
            print(name, figures, flush=True)
            out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
