"""The docs' table and plot of each method's quality against its CPU time and its size.

python experiments/cost_table.py runs/uci/results.csv --figure docs/images/uci-cost.png

The figure is `jaxuq compare`'s cost.png, with CPU seconds in place of the clock's.
"""

import argparse
from pathlib import Path

import pandas as pd

from jaxuq.compare.markdown import star
from jaxuq.compare.plots import plot_costs
from jaxuq.compare.scores import HEADINGS, quality_names

COSTS = ["cpu_seconds", "megabytes"]


def cell(row, name):
    if name in COSTS:
        return f"{float(f'{row[name]:.2g}'):g}"
    return f"{row[name]:.3f}" + star(row, name)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="the results.csv of a comparison")
    parser.add_argument("--figure", type=Path, required=True)
    parser.add_argument("--not-drawn", nargs="+", default=[], help="methods far off the scale")
    arguments = parser.parse_args(arguments)
    overall = pd.read_csv(arguments.results, index_col="method")
    names = quality_names(overall) + COSTS
    if "qwk" in overall:
        names.insert(0, "qwk")
    lines = [["Method", *(HEADINGS[name] for name in names)], ["---"] * (1 + len(names))]
    for label, row in overall.iterrows():
        lines.append([f"`{label}`", *(cell(row, name) for name in names)])
    for line in lines:
        print(f"| {' | '.join(line)} |")
    plot_costs(overall.drop(arguments.not_drawn), COSTS).savefig(arguments.figure, dpi=100)


if __name__ == "__main__":
    main()
