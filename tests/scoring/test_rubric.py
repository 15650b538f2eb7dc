"""A scorer that reads its questions' key elements."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from jaxuq import Question, Scorer, text
from jaxuq.scoring.rubric import Rubric, token_vectors
from tests.tiny import answers


@pytest.mark.parametrize("trained_layers", [1, None])
def test_a_match_is_the_mean_squared_excess_of_each_tokens_best_cosine(
    tiny_encoder, trained_layers
):
    backbone = text.load_backbone(tiny_encoder, trained_layers)
    texts, elements = answers(21)[0], ["the sun", "vapour rises up"]
    encoded = text.encode(backbone, [*texts, *elements])
    *each, first, second = token_vectors(backbone, encoded, range(23))
    centre, expected = np.concatenate(each).mean(0), []
    for element in (first, second):
        best = np.array([cosine_similarity(a - centre, element - centre).max(0) for a in each])
        expected.append(np.mean(np.maximum(best - np.median(best, axis=0), 0) ** 2, axis=1))
    rubric = Rubric.fit(backbone, elements, encoded, np.arange(21))
    found = rubric.matches([*each, each[0][:0]])
    np.testing.assert_allclose(found, np.r_[np.transpose(expected), [[0, 0]]], atol=1e-5)


def test_a_key_element_that_no_marked_answer_has_counts_in_its_own_question(tiny_encoder, tmp_path):
    texts, scores = answers(60, noise=0)
    own = {"a": "dragon", "b": "pizza"}
    details = [Question(name, rubric=["sun", "vapour", "rises", own[name]]) for name in own]
    scorer = Scorer(encoder=tiny_encoder, members=2, epochs=2, settings={"check_gaming": False})
    scorer.fit(texts, scores, questions=["a", "b"] * 30, question_details=details)
    scorer.save(tmp_path / "model")

    new = [f"{word} {one}" for word in own.values() for one in answers(30, seed=1)[0]]
    for name, sign in (("a", 1), ("b", -1)):
        found = Scorer.load(tmp_path / "model").predict_distribution(new, questions=[name] * 60)
        before = scorer.predict_distribution(new, questions=[name] * 60)
        np.testing.assert_array_equal(found.mean, before.mean)
        assert sign * np.mean(found.mean[:30] - found.mean[30:]) > 0.03
