"""The decoys that members learn from."""

import numpy as np

from jaxuq.scoring.gaming.attacks import Attacker
from jaxuq.scoring.gaming.decoys import HONEST, REVERSED, make_reversals
from jaxuq.scoring.gaming.words import words_of


def test_neither_not_nor_or_gives_a_reversal_away():
    texts = ["it does not need energy", "it is passive", "it does need energy", "a pump"] * 20
    marks = np.array([1.0, 1, 0, 0] * 20)
    decoys = list(make_reversals(texts, np.zeros(80), marks, np.random.default_rng(0)))
    assert {marks[decoy.source] for decoy in decoys} == {1}
    for word in ("not", "or"):
        kinds = {(decoy.kind, word in words_of(decoy.text)) for decoy in decoys}
        assert kinds == {(kind, has) for kind in (HONEST, REVERSED) for has in (False, True)}
    assert {decoy.worth for decoy in decoys if decoy.kind == REVERSED} == {0}


def test_a_question_with_one_mark_for_all_has_nothing_to_reverse():
    assert not list(make_reversals(["a b"] * 9, np.zeros(9), np.ones(9), np.random.default_rng(0)))


def test_a_splice_is_made_of_good_answers_runs_of_three_words():
    texts, marks = ["a b c d e f", "x b c y e f", "z b c no no no"], np.array([1, 0.5, 0])
    attacker = Attacker(texts, marks, np.random.default_rng(0))
    made = {" ".join(attacker.spliced(texts[0].split())) for _ in range(30)}
    assert made == {"a b c d e f", "a b c y e f"}
