"""The default scorer, with two members, on Japanese, on German and on many small questions.

    python experiments/other_tests.py data

Each case trains once and is judged on rows that it never saw. The floor is the mean training
score of the answer's question.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from jaxuq import Scorer

RESULTS = Path(__file__).parent / "results"


def japanese(data):
    """JSTS: how alike two sentences are, from 0 to 5, rounded here to half points."""
    pairs = pd.read_csv(data / "ja-jsts/pairs.csv").sample(frac=1, random_state=0)
    pairs = pairs.assign(score=(2 * pairs.score).round() / 2, prompt="all")
    return pairs[pairs.split == "train"][:1000], pairs[pairs.split != "train"][:500]


def german(data):
    """Each question has rows for an ensemble of its own, to which a reference would add nothing."""
    answers = pd.read_csv(data / "saf/german.csv", keep_default_na=False).drop(columns="reference")
    return answers[answers.split == "train"], answers[answers.split == "unseen_answers"]


def small_questions(data):
    """Mohler's questions of about 30 answers each, which share one ensemble."""
    answers = pd.read_csv(data / "mohler/answers.csv", keep_default_na=False)
    answers = answers.sample(frac=1, random_state=0)
    tested = answers.groupby("prompt").cumcount() % 5 == 0
    return answers[~tested], answers[tested]


CASES = {"ja-jsts": japanese, "saf": german, "mohler": small_questions}


def inputs(table):
    return {
        "texts": table.text.tolist(),
        "questions": table.prompt.astype(str).tolist(),
        "references": table.reference.tolist() if "reference" in table else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    for name in options.only:
        train, test = CASES[name](options.data)
        scorer = Scorer(members=2, calibration=0).fit(**inputs(train), scores=train.score)
        found = scorer.predict_distribution(**inputs(test))
        floor = test.prompt.map(train.groupby("prompt").score.mean())
        figures = {
            "train": len(train),
            "test": len(test),
            "rmse": np.sqrt(np.mean((found.mean - test.score) ** 2)),
            "floor_rmse": np.sqrt(np.mean((floor - test.score) ** 2)),
            "r": np.corrcoef(found.mean, test.score)[0, 1],
            "p_error_auc": roc_auc_score(~np.isclose(found.score, test.score), found.p_error),
        }
        table = pd.DataFrame([figures]).round(3)
        table.to_csv(RESULTS / f"{name}.csv", index=False)
        print(name, table.to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
