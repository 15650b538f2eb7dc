"""How many essays by learners of English are taken for gamed ones, and how many gamed ones are.

    python experiments/gaming_essays.py data

One member learns from 200 essays, for four epochs.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq import Scorer
from jaxuq.scoring.gaming.attacks import FAMILIES, make_attacks

MARKED, NEW, EACH = 200, 100, 6
TRIED = ("words shuffled", "phrases shuffled", "babble", "unrelated text added")


def main(data):
    essays = pd.read_csv(data / "ellipse/essays.csv").sample(MARKED + NEW, random_state=0)
    texts, marks = essays.text.tolist(), (essays.score.to_numpy() - 1) / 4
    families = {name: FAMILIES[name] for name in TRIED}
    attacks = list(make_attacks(texts[MARKED:], np.zeros(NEW), marks[MARKED:], EACH, families))
    texts += [attack.text for attack in attacks]

    scorer = Scorer(members=1, epochs=4, calibration=0, scale="1:5:0.5")
    scorer.fit(texts[:MARKED], essays.score[:MARKED])
    reasons = [reason or "passed" for reason in scorer.predict_distribution(texts[MARKED:]).forced]
    kinds = pd.Series(["honest"] * NEW + [attack.family for attack in attacks], name="kind")
    table = pd.crosstab(kinds, pd.Series(reasons))
    table.to_csv(Path(__file__).parent / "results" / "gaming-essays.csv")
    print(table)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
