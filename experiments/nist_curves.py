"""`fisher` against NIST's certified nonlinear regressions, from both of NIST's starts.

    python experiments/nist_curves.py FOLDER_OF_DAT_FILES --out experiments/results/nist-curves.csv

The files are those of the Statistical Reference Datasets, such as Misra1a.dat.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq import InputError, Regressor


def read(path: Path) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """The formula, `[coefficient, (start 1, start 2, value, deviation)]`, x and y."""
    text = path.read_text()
    left, right = re.search(r"^ +(y|log\[y\])\s+=(.*?)\+\s+e\s", text, re.S | re.M).groups()
    certified = np.loadtxt(re.findall(r"^\s+b\d+ =(.*)", text, re.M))
    rows = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:])
    y = rows[:, 0] if left == "y" else np.log(rows[:, 0])
    return right.replace("[", "(").replace("]", ")"), certified, rows[:, 1:], y


def digits(found: np.ndarray, certified: np.ndarray) -> float:
    """NIST certifies 11."""
    return round(-np.log10(max(np.abs(found / certified - 1).max(), 1e-11)), 1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", required=True)
    arguments, results = parser.parse_args(), []
    for path in sorted(arguments.folder.glob("*.dat")):
        formula, certified, x, y = read(path)
        for start in (1, 2):
            initial = {f"b{n}": value for n, value in enumerate(certified[:, start - 1], 1)}
            settings = {"function": formula, "initial": initial}
            results.append({"set": path.stem, "start": start})
            try:
                fit = Regressor("fisher", settings=settings).fit(x, y).coefficients()
            except InputError as error:
                results[-1]["refused"] = str(error)
                continue
            results[-1]["value_digits"] = digits(fit.values, certified[:, 2])
            results[-1]["uncertainty_digits"] = digits(fit.standard_uncertainties, certified[:, 3])
    pd.DataFrame(results).to_csv(arguments.out, index=False)


if __name__ == "__main__":
    main()
