"""The default scorer on one fold of each question, with all its marks or only some.

    python experiments/accuracy.py run data --out runs/accuracy/now --marks 200 all
    python experiments/accuracy.py run data --out runs/accuracy/essays --essays
    python experiments/accuracy.py run data --out runs/accuracy/rubric --marks 50 --rubric
    python experiments/accuracy.py table data runs/accuracy/* --out accuracy.csv

`run` goes on where it stopped.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import pandas as pd
from key_elements import rubric
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import jaxuq

SHORT_SCALES = {n: (0, 3 if n in (1, 2, 5, 6) else 2) for n in range(1, 11)}
ESSAY_SCALES = dict(
    enumerate([(2, 12), (1, 6), (0, 3), (0, 3), (0, 4), (0, 4), (0, 30), (0, 60)], start=1)
)
PROMISE = 0.15


def short_answers(data, number):
    """The second of five random folds tests. The other rows are in random order."""
    path = data / "asap-sas/train_rel_2.tsv"
    table = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)
    table = table.rename(columns={"EssayText": "text", "Score1": "score", "Score2": "second"})
    table = table[table.EssaySet == number].reset_index()
    order = np.random.default_rng(0).permutation(len(table))
    return table.loc[np.delete(order, np.s_[1::5])], table.loc[order[1::5]], SHORT_SCALES[number]


def essays(data, number):
    """The first of Taghipour and Ng's folds tests."""
    table = pd.read_csv(data / "asap-aes/essays.csv").query("prompt == @number")
    return table[table.fold != 0], table[table.fold == 0], ESSAY_SCALES[number]


def run(options):
    options.out.mkdir(parents=True, exist_ok=True)
    kind, read = ("essays", essays) if options.essays else ("short", short_answers)
    for marks in options.marks:
        for number in options.sets or (ESSAY_SCALES if options.essays else SHORT_SCALES):
            path = options.out / f"{kind}-{number}-{marks}.npz"
            if path.exists():
                continue
            train, test, (low, high) = read(options.data, number)
            train = train if marks == "all" else train[: int(marks)]
            scorer = jaxuq.Scorer(
                scale=f"{low}:{high}:1",
                members=options.members,
                epochs=options.epochs,
                calibration=options.calibration,
            )
            given = {"raters": train.second} if options.second_rater else {}
            if options.rubric:
                given["question_details"] = [
                    jaxuq.Question("", rubric=rubric(options.data, number))
                ]
            started = time.process_time()
            scorer.fit(train.text.tolist(), train.score.to_numpy(float), **given)
            seconds = time.process_time() - started
            found = scorer.predict_distribution(test.text.tolist(), coverage=None)
            more = {"seconds": seconds, "marks": len(train)}
            if options.calibration and not options.essays:
                more["review"] = scorer.review(found, max_error_rate=PROMISE).review
            np.savez(path, **found.arrays(), **more)
            print(path, f"{seconds:.0f} CPU seconds", flush=True)


def table(options):
    rows = []
    for path in sorted(path for folder in options.runs for path in folder.glob("*.npz")):
        kind, number, marks = path.stem.split("-")
        _, test, (low, high) = (essays if kind == "essays" else short_answers)(
            options.data, int(number)
        )
        found, human = np.load(path), test.score.to_numpy()
        levels, score = range(low, high + 1), found["score"].astype(int)
        rows.append(
            {
                "run": path.parent.name,
                "marks": marks,
                "set": int(number),
                "qwk": cohen_kappa_score(human, score, labels=levels, weights="quadratic"),
                "auc": roc_auc_score(score != human, found["p_error"]),
                "wrong": np.mean(score != human),
                "rmse": np.sqrt(np.mean((found["mean"] - human) ** 2)),
                "mean_z2": np.mean((found["mean"] - human) ** 2 / found["variance"]),
                "saved": 1 - found["review"].mean() if "review" in found else np.nan,
                "cpu_seconds": float(found["seconds"]),
            }
        )
    results = pd.DataFrame(rows).sort_values(["run", "marks", "set"])
    results.round(4).to_csv(options.out, index=False)
    groups = results.groupby(["run", "marks"])
    print(groups.mean().assign(set=groups.size()).rename(columns={"set": "sets"}).round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    running, tabling = commands.add_parser("run"), commands.add_parser("table")
    for command, action in ((running, run), (tabling, table)):
        command.add_argument("data", type=Path)
        command.add_argument("--out", type=Path, required=True)
        command.set_defaults(action=action)
    running.add_argument("--sets", type=int, nargs="+")
    running.add_argument("--marks", nargs="+", default=["all"])
    running.add_argument("--members", type=int, default=5)
    running.add_argument("--epochs", type=int)
    running.add_argument("--calibration", type=float, default=0.2)
    running.add_argument("--essays", action="store_true")
    running.add_argument("--second-rater", action="store_true")
    running.add_argument("--rubric", action="store_true")
    tabling.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
