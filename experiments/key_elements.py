"""How well the key elements that `explain` finds agree with the scores of ASAP-SAS 1, 5 and 6.

    python experiments/key_elements.py data

These sets are scored by counting key elements, but nobody recorded which ones. So the count that
is found becomes a score by the set's own rule. Every other answer chooses the threshold, and the
rest are measured at the one that jaxuq uses.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from jaxuq import text
from jaxuq.scoring.explanation.key_elements import FOUND, find_key_elements

ENCODERS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
# The score for 0, 1, 2, 3, and 4 or more key elements.
RULES = {1: [0, 1, 2, 3, 3], 5: [0, 1, 1, 2, 3], 6: [0, 1, 2, 3, 3]}
THRESHOLDS = np.arange(20, 70) / 100


def rubric(data, number):
    """The bulleted lines of a set's description."""
    lines = (data / f"asap-sas/prompts/{number}.txt").read_text("utf-8").splitlines()
    return [line[2:] for line in lines if line[:2] in ("• ", "* ") and "Other" not in line]


def kappa(matches, threshold, number, scores):
    counted = np.take(RULES[number], (matches >= threshold).sum(axis=1), mode="clip")
    return cohen_kappa_score(counted, scores, weights="quadratic")


def main(data):
    sas = pd.read_csv(data / "asap-sas/train_rel_2.tsv", sep="\t", quoting=3, keep_default_na=False)
    rows = []
    for encoder in ENCODERS:
        backbone, choosing = text.load_backbone(encoder), []
        for number in RULES:
            own = sas[sas.EssaySet == number]
            found = find_key_elements(backbone, rubric(data, number), own.EssayText.tolist())
            matches = np.array([[element.match for element in each] for each in found])
            scores = own.Score1.to_numpy()
            choosing.append([kappa(matches[::2], at, number, scores[::2]) for at in THRESHOLDS])
            matches, scores = matches[1::2], scores[1::2]
            counts = (matches >= FOUND).sum(axis=1)
            rows.append(
                {
                    "encoder": encoder,
                    "set": number,
                    "qwk": kappa(matches, FOUND, number, scores),
                    "some_found_at_score_0": np.mean(counts[scores == 0] > 0),
                    "none_found_above_0": np.mean(counts[scores > 0] == 0),
                }
            )
        print(f"{encoder}: the best threshold is {THRESHOLDS[np.mean(choosing, axis=0).argmax()]}.")
    table = pd.DataFrame(rows).round(3)
    table.to_csv(Path(__file__).parent / "results" / "key-elements.csv", index=False)
    print(table.to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
