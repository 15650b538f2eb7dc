"""Whether epistemic variance marks off-topic answers and falls with rows, on ASAP-SAS.

    python experiments/epistemic_variance.py data/asap-sas/train_rel_2.tsv --out epistemic.csv

Each set's scorer is judged on the test rows of `jaxuq compare`'s first fold: its own, and those of
the other nine sets. Lines that the file already holds are not run again.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq import Scorer, metrics

JUDGED = 200


def first_fold(answers):
    """The training rows and the test rows, both shuffled within each set."""
    sets = [
        own.iloc[np.random.default_rng(0).permutation(len(own))]
        for _, own in answers.groupby("EssaySet")
    ]
    test = pd.concat(own[::5] for own in sets)
    return pd.concat(sets).drop(test.index), test


def measure(train, test, number, rows, members, epochs):
    own = train[train.EssaySet == number][:rows]
    usual = test[test.EssaySet == number][:JUDGED]
    others = test[test.EssaySet != number].sample(JUDGED, random_state=0)
    scorer = Scorer(members=members, epochs=epochs or None, calibration=0)
    scorer.fit(own.EssayText, own.Score1)
    found, off_topic = (scorer.predict_distribution(part.EssayText) for part in (usual, others))
    return {
        "squared_error": np.mean((found.mean - usual.Score1) ** 2),
        "aleatoric": found.aleatoric.mean(),
        "epistemic": found.epistemic.mean(),
        "disagreement": found.disagreement.mean(),
        "epistemic_off_topic": off_topic.epistemic.mean(),
    } | {
        f"{part}_auc": metrics.out_of_distribution_auc(
            getattr(found, part), getattr(off_topic, part)
        )
        for part in ("epistemic", "disagreement", "novelty")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a CSV file to add to")
    parser.add_argument("--sets", nargs="+", type=int, default=range(1, 11))
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 600])
    parser.add_argument("--members", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=4, help="0 leaves the choice to jaxuq")
    options = parser.parse_args()

    train, test = first_fold(pd.read_csv(options.data, sep="\t", quoting=3, keep_default_na=False))
    lines = pd.read_csv(options.out).to_dict("records") if options.out.exists() else []
    for case in product(options.sets, options.rows, [options.members], [options.epochs]):
        about = dict(zip(("set", "rows", "members", "epochs"), case, strict=True))
        if not any(about.items() <= line.items() for line in lines):
            lines.append(about | measure(train, test, *case))
            table = pd.DataFrame(lines).sort_values(["members", "epochs", "set", "rows"])
            table.round(5).to_csv(options.out, index=False)
    print(options.out.read_text())


if __name__ == "__main__":
    main()
