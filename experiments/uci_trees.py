"""scikit-learn's boosted trees on the UCI sets' splits, as the peer of `ensemble`.

python experiments/uci_trees.py data/uci --out experiments/results/uci-trees.csv
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

SETS = ("concrete", "energy", "kin8nm", "wine", "yacht")
PEERS = {"defaults": {}, "500 trees": {"max_iter": 500}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds SET.csv and SET.splits.json")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    lines = []
    for name in SETS:
        table = np.loadtxt(arguments.folder / f"{name}.csv", delimiter=",", skiprows=1)
        splits = json.loads((arguments.folder / f"{name}.splits.json").read_text())
        x, y = table[:, :-1], table[:, -1]
        for peer, settings in PEERS.items():
            errors = []
            for train, test in ((split["train"], split["test"]) for split in splits):
                trees = HistGradientBoostingRegressor(random_state=0, **settings)
                predicted = trees.fit(x[train], y[train]).predict(x[test])
                errors.append(np.mean((predicted - y[test]) ** 2) ** 0.5)
            lines.append((name, peer, len(splits), np.mean(errors), np.std(errors, ddof=1)))
    results = pd.DataFrame(lines, columns=["set", "trees", "folds", "rmse", "rmse_sd"]).round(4)
    results.to_csv(arguments.out, index=False)
    print(results)


if __name__ == "__main__":
    main()
