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

# A prior exponent of 0 leaves a head out, and a stretch of 1 the rule.
BRANCHES = dict(zip(("meaning", "evidence", "wording"), np.tile(np.eye(3), 2), strict=True))
VARIANTS = {"no-rule": {"_MOST_STRETCH": 1}}
for branch, heads in BRANCHES.items():
    VARIANTS[f"only-{branch}"] = {"_PRIOR": 3 * hybrid._PRIOR * heads}
    VARIANTS[f"no-{branch}"] = {"_PRIOR": 1.5 * hybrid._PRIOR * (1 - heads)}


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
