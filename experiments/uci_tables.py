"""One table a metric, from the folders that `jaxuq compare configs/uci-SET.yaml` wrote.

python experiments/uci_tables.py runs --out experiments/results/uci.csv
"""

import argparse
from pathlib import Path

import pandas as pd

SETS = ["concrete", "energy", "kin8nm", "wine", "yacht"]
TABLES = {
    "RMSE": "{rmse:.3f} ± {rmse_sd:.3f}",
    "NLL": "{nll:.2f} ± {nll_sd:.2f}",
    "Coverage, width, mean z²": "{coverage:.0%}, {range_width:.3g}, {mean_z2:.2f}",
}
KEPT = ["folds", "rmse", "rmse_sd", "nll", "nll_sd", "coverage", "range_width", "mean_z2"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds uci-SET/results.csv")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    paths = {name: arguments.folder / f"uci-{name}" / "results.csv" for name in SETS}
    frames = {name: pd.read_csv(path, index_col="method")[KEPT] for name, path in paths.items()}
    results = pd.concat(frames, names=["set"])
    results.round(4).to_csv(arguments.out)
    for title, pattern in TABLES.items():
        cells = results.apply(lambda row, pattern=pattern: pattern.format(**row), axis=1)
        print(f"\n| {' | '.join([title, *SETS])} |\n{'| --- ' * (len(SETS) + 1)}|")
        for method in results.index.unique("method"):
            row = [cells.get((name, method), "refused") for name in SETS]
            if not any("nan" in cell for cell in row):
                print(f"| {' | '.join([f'`{method}`', *row])} |")


if __name__ == "__main__":
    main()
