"""The marked answers that are most like an answer in their wording."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from jaxuq.core import InputError
from jaxuq.scoring.answers import Answers, score_values
from jaxuq.scoring.explanation.record import SimilarAnswer
from jaxuq.scoring.scorer import Scorer
from jaxuq.tables.copies import answer_key

SIMILAR_ANSWERS = 3
_GRAM_SIZES = (2, 4)


def similar_answers(
    scorer: Scorer, answers: Answers, marked: Answers, marked_scores: ArrayLike
) -> list[list[SimilarAnswer]]:
    """For each answer, a few marked answers to the same question, the nearest first.

    Similarity is the cosine between runs of characters, with rare runs weighted up. That needs no
    word list, forgives spelling, and does not have the encoder read the whole training table.
    """
    targets, scale_of = scorer.targets_, scorer._scale_of
    if (marked.references is None) != (answers.references is None) and not any(answers.questions):
        raise InputError("Give `references` and `marked_references` together, or neither.")
    scores = score_values(marked_scores, marked.questions, targets, scale_of)

    def described(rows: list[int], similarity: float) -> SimilarAnswer:
        row, given = rows[0], {}
        for name, score, scale_for in zip(targets, scores[row].tolist(), scale_of, strict=True):
            if not np.isnan(score):
                scale = scale_for(marked.questions[row])
                given[name] = scale.written([score])[0] if scale else score
        return SimilarAnswer(marked.texts[row], rows, given, similarity)

    # By question, the rows with one text and the same scores.
    alike: dict[str, dict[tuple[str, str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, question in enumerate(_questions(marked)):
        if not np.isnan(scores[row]).all():
            alike[question][answer_key(marked.texts[row]), str(scores[row].tolist())].append(row)
    asked = defaultdict(list)
    for row, question in enumerate(_questions(answers)):
        asked[question].append(row)
    found: list[list[SimilarAnswer]] = [[] for _ in range(len(answers))]
    for question in asked.keys() & alike.keys():
        # The commonest first, so that it wins among texts that are equally near.
        groups = sorted(alike[question].values(), key=len, reverse=True)
        known = [marked.texts[rows[0]] for rows in groups]
        similarities = _similarities(answers.texts[asked[question]].tolist(), known)
        for row, near in zip(asked[question], similarities, strict=True):
            nearest = np.argsort(-near, kind="stable")[:SIMILAR_ANSWERS]
            found[row] = [described(groups[at], float(near[at])) for at in nearest if near[at] > 0]
    return found


def _questions(answers: Answers) -> list[str]:
    """Without a question column, the reference is all that tells one question from another."""
    if answers.references is None or any(answers.questions):
        return answers.questions.tolist()
    return list(map(answer_key, answers.references))


def _similarities(texts: list[str], known: list[str]) -> Iterator[np.ndarray]:
    # Hashed, so that the runs that no marked answer has still count against a match.
    grams = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=_GRAM_SIZES,
        preprocessor=answer_key,
        n_features=1 << 18,
        alternate_sign=False,
        norm=None,
    )
    vectorizer = make_pipeline(grams, TfidfTransformer(sublinear_tf=True))
    columns = vectorizer.fit_transform(known).T.tocsr()
    for vector in vectorizer.transform(texts):
        yield (vector @ columns).toarray()[0].round(9).clip(max=1)
