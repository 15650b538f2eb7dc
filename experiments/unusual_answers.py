"""How many unusual answers are sent to review, and how many ordinary ones with them.

    python experiments/unusual_answers.py data

The rule reads only tokens, so nothing is trained. Each ASAP-SAS set gives it 1,000 answers.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq import text
from jaxuq.methods.scoring.novelty import fit_novelty, novelty

EACH = 300


def main(data):
    tokenizer = text.load_backbone("sentence-transformers/all-MiniLM-L6-v2").tokenizer
    answers = pd.read_csv(
        data / "asap-sas/train_rel_2.tsv", sep="\t", quoting=3, keep_default_na=False
    )
    generator = np.random.default_rng(0)

    def windows(texts):
        return tokenizer.tokenize(list(texts)).windows(128)

    def sample(texts):
        return texts.dropna().sample(EACH, random_state=0)

    def word():
        return "".join(
            generator.choice(list("abcdefghijklmnopqrstuvwxyz"), generator.integers(2, 9))
        )

    unusual = {
        "essay fragments": sample(pd.read_csv(data / "ellipse/essays.csv").text).str[200:400],
        "gibberish": [
            " ".join(word() for _ in range(generator.integers(1, 10))) for _ in range(EACH)
        ],
        "German": sample(pd.read_csv(data / "saf/german.csv").text),
        "Japanese": sample(pd.read_csv(data / "ja-jsts/pairs.csv").text),
    }
    shares = {}
    for number, own in answers.groupby("EssaySet").EssayText:
        own = own.sample(frac=1, random_state=0)
        state = fit_novelty(windows(own[:1000]), np.arange(1000), tokenizer)
        others = sample(answers.EssayText[answers.EssaySet != number])
        kinds = {"ordinary": own[1000:], "other questions": others} | unusual
        shares[number] = {
            k: np.mean(novelty(state, windows(t), tokenizer) > 1) for k, t in kinds.items()
        }
    table = pd.DataFrame(shares).T.rename_axis("set")
    table.loc["mean"] = table.mean()
    table.round(3).to_csv(Path(__file__).parent / "results" / "unusual-answers.csv")
    print(table.round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
