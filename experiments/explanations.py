"""Whether the words that `explain` names move a score more than random ones, and how long it takes.

    python experiments/explanations.py data runs/explanations --out explanations.csv

It trains the default scorer on 500 answers each of ASAP-SAS sets 2 and 6, and for one epoch on 150
essays of ASAP-AES prompt 1, unless the folder holds those models. It explains other answers.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq import Scorer
from jaxuq.scoring.explanation.explaining import explain
from jaxuq.scoring.explanation.removal import find_words, without

DRAWS = 3


def cases(data, folder):
    """A name, a model, the marked answers and the new ones."""
    sas = pd.read_csv(data / "asap-sas/train_rel_2.tsv", sep="\t", quoting=3, keep_default_na=False)
    sas = sas[sas.EssaySet.isin([2, 6])].sample(frac=1, random_state=0)
    sas = sas.rename(columns={"EssayText": "text", "Score1": "score", "EssaySet": "question"})
    marked = sas.groupby("question").head(500)
    scorer = trained(folder / "sas", marked, marked.question)
    for question, new in sas.groupby("question"):
        yield f"ASAP-SAS {question}", scorer, marked, new.tail(60)
    essays = pd.read_csv(data / "asap-aes/essays.csv").query("prompt == 1").assign(question="")
    essays = essays.sample(frac=1, random_state=0)
    marked = essays.head(150)
    scorer = trained(folder / "aes", marked, None, epochs=1, calibration=0)
    yield "ASAP-AES 1", scorer, marked, essays.tail(20)


def trained(path, marked, questions, **arguments):
    if not path.exists():
        Scorer(**arguments).fit(marked.text, marked.score, questions=questions).save(path)
    return Scorer.load(path)


def random_spans(text, named, generator):
    """At least as many words as were named, and at least as many characters."""
    words = list(find_words(text).values())
    size = sum(end - start for word in named for start, end in word.spans)
    spans = []
    for count, index in enumerate(generator.permutation(len(words)), 1):
        spans += words[index]
        if count >= len(named) and sum(end - start for start, end in spans) >= size:
            break
    return spans


def faithfulness(scorer, explanations, side):
    """The score's change without one side's words, all taken out together, and without others."""
    generator, texts, questions, means = np.random.default_rng(0), [], [], []
    for explanation in explanations:
        (found,) = explanation.targets.values()
        if named := getattr(found, side):
            cuts = [[span for word in named for span in word.spans]]
            cuts += [random_spans(explanation.text, named, generator) for _ in range(DRAWS)]
            texts += [without(explanation.text, spans) for spans in cuts]
            questions += [explanation.question] * len(cuts)
            means.append(found.mean)
    after = scorer.predict_distribution(texts, questions=questions, coverage=None).mean
    changes = after.reshape(len(means), 1 + DRAWS) - np.array(means)[:, None]
    named, chance = np.abs(changes[:, 0]), np.abs(changes[:, 1:]).mean(axis=1)
    figures = {
        "answers": len(means),
        "signed": changes[:, 0].mean(),
        "named": named.mean(),
        "random": chance.mean(),
        "wins": np.mean(named > chance),
    }
    return {f"{side}_{name}": value for name, value in figures.items()}


def nearest_marks(explanations, marked, new):
    """How often the nearest marked answer has the new one's human score, and any marked one."""
    nearest = [
        next(iter(e.similar[0].scores.values())) if e.similar else None for e in explanations
    ]
    shares = marked[marked.question.isin(new.question)].score.value_counts(normalize=True)
    return {
        "nearest_same_mark": np.mean(new.score == nearest),
        "random_same_mark": new.score.map(shares).fillna(0).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds asap-sas and asap-aes")
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--out", type=Path, help="a CSV file for the table")
    options = parser.parse_args()

    lines = []
    for name, scorer, marked, new in cases(options.data, options.folder):
        explain(scorer, new.text[:1], questions=new.question[:1])  # compiles
        wall, cpu = time.perf_counter(), time.process_time()
        explanations = explain(
            scorer,
            new.text,
            questions=new.question,
            marked_texts=marked.text,
            marked_scores=marked.score,
            marked_questions=marked.question,
        )
        line = {
            "answers": name,
            "count": len(new),
            "seconds": (time.perf_counter() - wall) / len(new),
            "core_seconds": (time.process_time() - cpu) / len(new),
            "words": new.text.str.split().str.len().mean(),
            "different_words": np.mean([e.word_count for e in explanations]),
            "tested": np.mean([e.words_tested for e in explanations]),
        }
        for side in ("raised_by", "lowered_by", "words"):
            line |= faithfulness(scorer, explanations, side)
        lines.append(line | nearest_marks(explanations, marked, new))
    table = pd.DataFrame(lines).round(3)
    print(table.T.to_string(header=False))
    if options.out:
        table.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
