"""How unlike the training answers an answer is, by how rare its words are among them.

An off-topic answer, gibberish and another language all consist of tokens that the training
answers hardly use. The members' own variance often misses that.
"""

import numpy as np
from scipy.special import ndtri

from jaxuq.methods.scoring.method import State
from jaxuq.text import Tokenizer, Windows

# The share of ordinary answers that pass the threshold.
_FALSE_ALARMS = 0.01
# Ordinary words imagined in every answer, so that one typo does not condemn a short one.
_IMAGINED_WORDS = 4


def fit_novelty(windows: Windows, rows: np.ndarray, tokenizer: Tokenizer) -> State:
    """From the training `rows` alone. Each is judged against the others to set the threshold."""
    answers, tokens = _distinct_words(windows, tokenizer)
    own = np.isin(answers, rows)
    answers, tokens = answers[own], tokens[own]
    counts = np.bincount(tokens, minlength=tokenizer.size)
    others = np.maximum(counts - 1, 0)
    for table in (counts, others):
        table[tokenizer.unknown] = 0
    rarity = np.log((len(rows) + 1) / (np.stack([counts, others]) + 0.5))
    typical = rarity[1, tokens].mean() if len(tokens) else 1.0
    scores = _mean_rarity(answers, rarity[1, tokens], typical, len(windows))[rows]
    threshold = np.quantile(scores, 1 - _FALSE_ALARMS, method="higher")
    return {"rarity": rarity[0].astype(np.float32), "limits": np.array([typical, threshold])}


def novelty(state: State, windows: Windows, tokenizer: Tokenizer) -> np.ndarray:
    """One value an answer. Above 1 it is unlike the training answers."""
    answers, tokens = _distinct_words(windows, tokenizer)
    typical, threshold = state["limits"]
    return _mean_rarity(answers, state["rarity"][tokens], typical, len(windows)) / threshold


def similar_rows(state: State, novelties: np.ndarray) -> np.ndarray:
    """How many training answers speak for each answer: all of them for one of typical novelty.

    Past that they fall off as a normal density does, with the threshold at its 99% point.
    """
    typical, threshold = state["limits"]
    beyond = (novelties * threshold - typical).clip(min=0) / max(threshold - typical, 1e-6)
    # The rarest token is one that no answer uses, whose rarity is log(2 (rows + 1)).
    rows = np.exp(float(state["rarity"].max())) / 2 - 1
    return rows * np.exp(-0.5 * (beyond * ndtri(1 - _FALSE_ALARMS)) ** 2)


def _distinct_words(windows: Windows, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of an answer and a token of its own text, each pair once."""
    answers = np.repeat(np.arange(len(windows)), windows.answer_lengths)
    frame = np.isin(windows.tokens, [tokenizer.start, tokenizer.end])
    pairs = (answers * tokenizer.size + windows.tokens)[~frame & (windows.types == 0)]
    return np.divmod(np.unique(pairs), tokenizer.size)


def _mean_rarity(answers: np.ndarray, rarity: np.ndarray, typical: float, count: int) -> np.ndarray:
    total = np.bincount(answers, rarity, count) + _IMAGINED_WORDS * typical
    return total / (np.bincount(answers, minlength=count) + _IMAGINED_WORDS)
