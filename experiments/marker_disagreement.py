"""Whether hybrid's aleatoric variance marks the ASAP-SAS answers on which two people disagree.

    python experiments/marker_disagreement.py data/asap-sas/train_rel_2.tsv runs/asap-sas-cpu

It reads the predictions that `jaxuq compare` kept.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from jaxuq.compare.store import load_results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="where `jaxuq compare` kept its folds")
    parser.add_argument("--out", type=Path, help="a CSV file for the table")
    options = parser.parse_args()

    answers = pd.read_csv(options.data, sep="\t", quoting=3, keep_default_na=False)
    lines = []
    for result in load_results(options.folder):
        if result.label == "hybrid":
            own = answers.iloc[result.rows]
            assert np.array_equal(own.Score1, result.truth)
            differ = own.Score1 != own.Score2
            aucs = {"aleatoric_auc": roc_auc_score(differ, result.prediction.aleatoric)}
            lines.append({"set": int(result.question), "differ": differ.mean()} | aucs)
    table = pd.DataFrame(lines).sort_values("set").round(5)
    print(table.to_string(index=False))
    if options.out:
        table.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
