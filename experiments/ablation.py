"""What each part of `hybrid` adds, on the rows and folds of a comparison.

    python experiments/ablation.py configs/asap-sas-cpu.yaml --out runs/asap-sas-cpu

The variants share hybrid's members, and whatever `jaxuq compare` kept in the folder is used again.
"""

import argparse
import logging
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

from jaxuq import register_method
from jaxuq.compare.experiment import run_comparison
from jaxuq.methods.scoring import hybrid

# The prior exponents of the two heads, the trees and the ridge's two outputs, and the most stretch.
# An exponent of 0 leaves that expert out, and a stretch of 1 the rule.
VARIANTS = {
    "gaussian-head": {"_PRIOR_WITH_RIDGE": np.array([1.0, 0, 0, 0, 0]), "_MOST_STRETCH": 1},
    "both-heads": {"_PRIOR_WITH_RIDGE": np.array([0.5, 0.5, 0, 0, 0]), "_MOST_STRETCH": 1},
    "no-rule": {"_MOST_STRETCH": 1},
    "no-trees": {"_PRIOR_WITH_RIDGE": np.array([0.2, 0.25, 0, 0.4, 0.3])},
    "no-ridge": {"_PRIOR_WITH_RIDGE": np.array([0.25, 0.25, 0.55, 0, 0])},
    "no-members": {"_PRIOR_WITH_RIDGE": np.array([0, 0, 0.35, 0.45, 0.35])},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxuq").setLevel(logging.INFO)

    for name, changes in VARIANTS.items():
        fit = mock.patch.multiple(hybrid, **changes)(hybrid.fit)
        register_method(name, hybrid.HYBRID._replace(fit=fit))
    comparison = yaml.safe_load(options.config.read_text())
    comparison |= {"methods": ["hybrid", *VARIANTS], "baseline": "hybrid"}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "ablation.yaml")
        config.write_text(yaml.safe_dump(comparison))
        print(run_comparison(config, options.out))


if __name__ == "__main__":
    main()
