"""Do the two parts of the variance behave, on data whose noise is known?

python experiments/synthetic_checks.py --table experiments/results/synthetic_checks.md \
    --figure docs/images/bands.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxuq.measurement.regressor import Regressor, fit_many
from jaxuq.report.curves import plot_bands, plot_calibration

NOISE, HIDDEN, SEEDS = 0.2, 0.4, range(5)
FEW, MANY = 100, 1000
METHODS = {
    **dict.fromkeys(["ensemble", "mc-dropout", "bnn", "gp", "sparse-gp", "deep-gp"]),
    "fisher": {"degree": 7},
    "deming": None,
}
GAP = np.linspace(-0.5, 0.5, 21)[:, None]
HEADER = [
    "Method",
    "Aleatoric",
    "Epistemic",
    "In the gap",
    f"With {FEW} rows",
    "Aleatoric without, with the feature",
    "Seeds that pass: noise, gap, rows, feature",
]


def sample(rows, seed, hidden=0.0):
    """A wave with no rows between -1 and 1. The second feature acts with the weight `hidden`."""
    generator = np.random.default_rng([seed, rows])
    x = generator.uniform(1, 4, rows) * generator.choice([-1, 1], rows)
    other, noise = generator.normal(size=(2, rows))
    return np.c_[x, other], np.sin(1.5 * x) + 0.3 * x + hidden * other + NOISE * noise


def fitted(method, rows, features=1, hidden=0.0):
    tables = [sample(rows, seed, hidden) for seed in SEEDS]
    regressor = Regressor(method, calibration=0, settings=METHODS[method])
    return fit_many(regressor, [(x[:, :features], y) for x, y in tables])


def deviations(models, x, part):
    return np.sqrt([getattr(model.predict_distribution(x), part).mean() for model in models])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, required=True)
    parser.add_argument("--figure", type=Path, required=True)
    arguments = parser.parse_args()
    figure = Figure((11, 9), layout="constrained")
    *panels, calibration = figure.subplots(3, 3).flat
    new, new_y = sample(500, seed=99)
    lines = [HEADER, ["---"] * len(HEADER)]
    for method, panel in zip(METHODS, panels, strict=True):
        few, many = fitted(method, FEW), fitted(method, MANY)
        aleatoric, epistemic = (deviations(many, new[:, :1], p) for p in ("aleatoric", "epistemic"))
        gap, scarce = deviations(many, GAP, "epistemic"), deviations(few, new[:, :1], "epistemic")
        passes = [
            abs(aleatoric / NOISE - 1) < 0.15,
            gap > 1.5 * epistemic,
            scarce > 1.5 * epistemic,
        ]
        cells = [f"{part.mean():.3f}" for part in (aleatoric, epistemic, gap, scarce)] + ["n/a"]
        if method != "deming":
            without, having = (
                deviations(fitted(method, 300, width, HIDDEN), new[:, :width], "aleatoric")
                for width in (1, 2)
            )
            passes.append(without > 1.5 * having)
            cells[-1] = f"{without.mean():.3f}, {having.mean():.3f}"
        lines.append([f"`{method}`", *cells, ", ".join(str(passed.sum()) for passed in passes)])
        print(lines[-1], flush=True)

        x, y = sample(FEW, SEEDS[0])
        plot_bands(few[0], x[:, :1], y, axes=panel)
        panel.set_ylim(-3, 3)
        panel.get_legend().set_visible(panel is panels[0])
        plot_calibration(
            few[0].predict_distribution(new[:, :1]), new_y, label=method, axes=calibration
        )
    arguments.table.write_text("".join(f"| {' | '.join(line)} |\n" for line in lines))
    figure.savefig(arguments.figure, dpi=80)


if __name__ == "__main__":
    main()
