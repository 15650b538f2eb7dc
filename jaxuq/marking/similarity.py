"""How alike the answers to one question are."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

# Memory grows with the square of a group's size, and time with its cube.
_LARGEST_GROUP = 4000
_SHARE_OF_MEANING, _SHARE_OF_LENGTH = 0.25, 0.1
_LEAST_ANSWERS_A_PHRASE = 5
_LETTERS = HashingVectorizer(
    analyzer="char", ngram_range=(3, 6), binary=True, alternate_sign=False, dtype=np.float32
)


class Group(NamedTuple):
    """Answers to one question that learn from each other's marks.

    Attributes:
        similarity: `[answer, answer]`: a kernel, with 1 for the same words.
        phrases: `[answer, phrase]`: 1 where the answer has that run of letters.
        hints: `[answer, hint]`: what may go with a high score before anything is marked: being
            like the other answers, and like the reference. Each has a mean of 0 in the group.
    """

    answers: np.ndarray
    similarity: np.ndarray
    phrases: csr_matrix
    hints: np.ndarray


def group_answers(
    questions: np.ndarray, texts: Sequence[str], vectors: np.ndarray, references: np.ndarray | None
) -> list[Group]:
    """`vectors` and `references` are the encoder's, for each answer and for its reference."""
    groups = []
    for question in np.unique(questions):
        of_question = np.flatnonzero(questions == question)
        # Neighbours in the alphabet stay together, as variants of one short answer are.
        of_question = of_question[np.argsort([_plain(texts[a]) for a in of_question.tolist()])]
        for answers in np.array_split(of_question, -(-len(of_question) // _LARGEST_GROUP)):
            own = vectors[answers].astype(np.float32)
            plain = [_plain(texts[answer]) for answer in answers]
            letters = _LETTERS.transform(plain)
            similarity = _similarity(plain, letters, own)
            runs, counts = np.unique(letters.indices, return_counts=True)
            phrases = letters[:, runs[counts >= _LEAST_ANSWERS_A_PHRASE]].sign()
            like_reference = np.zeros(len(answers))
            if references is not None:
                like_reference = (normalize(own) * normalize(references[answers])).sum(axis=1)
            hints = np.column_stack([similarity.mean(axis=1), like_reference])
            hints = (hints - hints.mean(axis=0)) / (hints.std(axis=0) + 1e-3)
            groups.append(Group(answers, similarity, phrases, hints))
    return groups


def _similarity(plain: list[str], letters: csr_matrix, vectors: np.ndarray) -> np.ndarray:
    """Runs of letters read misspellings and key phrases, and the encoder reads synonyms."""
    meanings = normalize(vectors - vectors.mean(axis=0))
    lengths = np.log([len(text) + 5 for text in plain], dtype=np.float32)
    similarity = (1 - _SHARE_OF_MEANING - _SHARE_OF_LENGTH) * (letters @ letters.T).toarray()
    similarity += _SHARE_OF_MEANING * meanings @ meanings.T
    similarity += _SHARE_OF_LENGTH * np.exp(-np.square(lengths[:, None] - lengths) / 2)
    return similarity


def _plain(text: str) -> str:
    """Signs count as words, since they tell -1 from 1 and x<y from x>y."""
    words = re.findall(r"\w+|[^\w\s.,;:!?'\"]", text.casefold())
    return f" {' '.join(words)} ".ljust(3)
