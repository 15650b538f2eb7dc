"""How often gamed answers win marks, and how many honest ones go to review with them.

    python experiments/gaming.py data [NAME]... [--members N]

Each named test replaces its rows in results/gaming-attacks.csv and results/gaming-honest.csv.
All are judged under a promise of at most 15% wrong scores.
"""

import argparse
import logging
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from gaming_sets import SETS, badly_spelt, like_a_learner, other_families

from jaxuq import Scorer
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.attacking import run_attacks
from jaxuq.scoring.gaming.attacks import FAMILIES
from jaxuq.scoring.reasons import GAMING_REASONS
from jaxuq.scoring.review.policy import Policy

RESULTS, PROMISE = Path(__file__).parent / "results", 0.15


def inputs(table):
    return {"questions": table.get("prompt"), "references": table.get("reference")}


def honest_row(scorer, table):
    found = scorer.predict_distribution(table.text, **inputs(table))
    decision = scorer.review(found, questions=table.get("prompt"), max_error_rate=PROMISE)
    return {
        "answers": len(table),
        "wrong": np.mean(found.score != table.score),
        "reviewed": decision.review.mean(),
        "taken_for_gamed": np.isin(found.forced, GAMING_REASONS).mean(),
    }


def measure(name, data, members):
    marked, new, count = SETS[name](data)
    calibration = marked.sample(frac=0.2, random_state=0)
    rest = marked.drop(calibration.index)
    scorer = Scorer(members=members, calibration=0).fit(rest.text, rest.score, **inputs(rest))
    scorer.calibrate(calibration.text, calibration.score, **inputs(calibration))
    generator = np.random.default_rng(0)
    kinds = {"as written": new}
    if name not in ("beetle", "scientsbank"):
        for kind, spoil in (("badly spelt", badly_spelt), ("like a learner", like_a_learner)):
            kinds[kind] = new.assign(text=[spoil(text, generator) for text in new.text])
    labels = {"test": name, "members": members}
    honest = [labels | {"kind": kind} | honest_row(scorer, table) for kind, table in kinds.items()]

    answers, policy = Answers.read(new.text, **inputs(new)), Policy(PROMISE)
    with mock.patch.dict(FAMILIES, other_families(data, name)):
        results = run_attacks(scorer, answers, policy, count).families
    attacks = pd.DataFrame([labels | asdict(one) for one in results]).drop(columns="example")
    return pd.DataFrame(honest), attacks


def store(table, stem):
    print(table.round(3).to_string(), flush=True)
    path = RESULTS / f"gaming-{stem}.csv"
    if path.exists():
        old = pd.read_csv(path)
        table = pd.concat([old[~old.test.isin(table.test)], table])
    table.round(3).to_csv(path, index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(SETS))
    parser.add_argument("--members", type=int, default=5)
    logging.getLogger("jaxuq").setLevel(logging.ERROR)
    given = parser.parse_args()
    for name in given.names:
        honest, attacks = measure(name, given.data, given.members)
        store(honest, "honest")
        store(attacks, "attacks")
