"""How many essays by learners of English are taken for gamed ones, and how many gamed ones are.

    python experiments/gaming_essays.py data

The defence reads only the frozen layers, so nothing is trained. Every essay is judged.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from jaxuq import text
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.gaming.attacks import FAMILIES, make_attacks
from jaxuq.scoring.gaming.defence import Defence, Marked
from jaxuq.scoring.reading import Reading
from jaxuq.scoring.settings import Settings

MARKED, NEW, EACH = 200, 100, 6
TRIED = ("words shuffled", "phrases shuffled", "babble", "unrelated text added")


def main(data):
    essays = pd.read_csv(data / "ellipse/essays.csv").sample(MARKED + NEW, random_state=0)
    texts, marks = essays.text.tolist(), (essays.score.to_numpy() - 1) / 4
    families = {name: FAMILIES[name] for name in TRIED}
    attacks = list(make_attacks(texts[MARKED:], np.zeros(NEW), marks[MARKED:], EACH, families))
    texts += [attack.text for attack in attacks]

    backbone = text.load_backbone("sentence-transformers/all-MiniLM-L6-v2", trained_layers=2)
    answers, encoded = Answers.read(texts, None, None), text.encode(backbone, texts)
    untrained = SimpleNamespace(backbone=backbone, settings=Settings())
    reader = Reading(untrained, None, answers, encoded)
    marked = Marked(texts, np.zeros(len(marks), int), marks)
    defence = Defence.fit(marked, np.arange(MARKED), 1, reader, seed=0)
    rows = np.arange(MARKED, len(texts))
    judged = zip(rows, reader.marked(rows), strict=True)
    reasons = [defence.judge(texts[row], 0, vectors).reason or "passed" for row, vectors in judged]
    kinds = pd.Series(["honest"] * NEW + [attack.family for attack in attacks], name="kind")
    table = pd.crosstab(kinds, pd.Series(reasons))
    table.to_csv(Path(__file__).parent / "results" / "gaming-essays.csv")
    print(table)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
