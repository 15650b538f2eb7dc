"""Whether hybrid's two variances mean what they should, on ASAP-SAS.

    python experiments/variance_split.py data/asap-sas/train_rel_2.tsv runs/asap-sas-cpu

Aleatoric variance should mark the answers on which two people disagree: that is read from the
predictions that `jaxuq compare` kept. Epistemic variance should fall with more training rows and
rise on answers to other questions: for that, scorers are trained here.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from jaxuq import Scorer
from jaxuq.compare.store import load_results

RESULTS = Path(__file__).parent / "results"
JUDGED = 300


def disagreement(answers, folder):
    lines = []
    for result in load_results(folder):
        if result.label == "hybrid":
            own = answers.iloc[result.rows]
            assert np.array_equal(own.Score1, result.truth)
            differ = own.Score1 != own.Score2
            aucs = {
                f"{part}_auc": roc_auc_score(differ, getattr(result.prediction, part))
                for part in ("aleatoric", "epistemic")
            }
            lines.append({"set": int(result.question), "differ": differ.mean()} | aucs)
    return pd.DataFrame(lines).sort_values("set")


def growth(answers, number, sizes):
    shuffled = answers.sample(frac=1, random_state=0)
    own, others = (shuffled[(shuffled.EssaySet == number) == keep] for keep in (True, False))
    for rows in sizes:
        train = own[JUDGED : JUDGED + rows]
        scorer = Scorer(calibration=0).fit(train.EssayText.tolist(), train.Score1.to_numpy())
        ordinary, off_topic = (
            scorer.predict_distribution(part.EssayText[:JUDGED].tolist()) for part in (own, others)
        )
        both = np.r_[ordinary.epistemic, off_topic.epistemic]
        yield {
            "set": number,
            "rows": rows,
            "aleatoric": ordinary.aleatoric.mean(),
            "epistemic": ordinary.epistemic.mean(),
            "epistemic_off_topic": off_topic.epistemic.mean(),
            "off_topic_auc": roc_auc_score(np.repeat([0, 1], JUDGED), both),
        }


def publish(table, name):
    table.round(5).to_csv(RESULTS / name, index=False)
    print(table.round(5).to_string(index=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="where `jaxuq compare` kept its folds")
    parser.add_argument("--sets", nargs="*", type=int, default=[5, 10])
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 400, 1300])
    options = parser.parse_args()

    answers = pd.read_csv(options.data, sep="\t", quoting=3, keep_default_na=False)
    publish(disagreement(answers, options.folder), "marker-disagreement.csv")
    if options.sets:
        lines = [line for number in options.sets for line in growth(answers, number, options.rows)]
        publish(pd.DataFrame(lines), "epistemic.csv")


if __name__ == "__main__":
    main()
