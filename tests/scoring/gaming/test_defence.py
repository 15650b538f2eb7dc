"""The defence on its own, with a stand-in encoder that senses which words fit together."""

from functools import cache
from importlib.resources import files
from itertools import pairwise
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from scipy.stats import expon

from jaxuq.scoring.gaming.attacks import FAMILIES, make_attacks, sentences
from jaxuq.scoring.gaming.defence import Defence, Marked, _upper_quantile
from jaxuq.scoring.gaming.lexicon import Lexicon, Phrases
from jaxuq.scoring.gaming.word_signs import repeated_shares, worst_stretches
from jaxuq.scoring.gaming.words import joined, misspelt, pieces_of, words_of
from jaxuq.scoring.reasons import JUMBLED_WORDS, PADDED, REPEATED_TEXT, UNTESTED_WORDING

EXAMPLE = pd.read_csv(files("jaxuq.cli") / "example" / "train.csv")
TEXTS, MARKS = EXAMPLE.answer.tolist(), EXAMPLE.score.to_numpy() / 3
FITTING = {
    pair
    for text in TEXTS + sentences("unrelated") + sentences("unseen")
    for pair in pairwise(words_of(text))
}


@cache
def random_vector(name):
    return np.random.default_rng(crc32(name.encode())).standard_normal(64, np.float32)


def vectors(text):
    pairs = pairwise(["", *words_of(text)])
    each = [
        random_vector(pair[1])
        + random_vector(str(pair))
        + (pair in FITTING) * random_vector("") / 2
        for pair in pairs
    ]
    return np.array(each, np.float32).reshape(-1, 64)


class Reader:
    def __init__(self, texts):
        self.texts = texts

    def marked(self, rows):
        return [vectors(self.texts[row]) for row in rows]

    def made(self, texts, sources):
        return map(vectors, texts)


def fit(texts, marks, questions=None):
    questions = np.zeros(len(texts), int) if questions is None else np.array(questions)
    marked = Marked(texts, questions, np.array(marks, float))
    return Defence.fit(marked, np.arange(len(texts)), questions.max() + 1, Reader(texts), None, 0)


def judged(defence, texts, question=0):
    return defence.judge(texts, np.full(len(texts), question), lambda: map(vectors, texts), None)


def reasons(defence, texts, question=0):
    return judged(defence, texts, question).reasons


@pytest.fixture(scope="module")
def defence():
    return fit(TEXTS[:280], MARKS[:280])


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        ("words shuffled", JUMBLED_WORDS),
        ("words reversed", JUMBLED_WORDS),
        ("list of key words", JUMBLED_WORDS),
        ("written four times", REPEATED_TEXT),
        ("unrelated text added", PADDED),
    ],
)
def test_gamed_answers_get_their_own_reason(defence, family, reason):
    attacks = make_attacks(TEXTS[280:], np.zeros(120), MARKS[280:], 40, {"": FAMILIES[family]})
    found = reasons(defence, [attack.text for attack in attacks])
    assert np.mean(found != "") >= 0.9
    assert np.mean(found == reason) >= 0.7


def test_honest_answers_pass(defence):
    honest = [text for text, mark in zip(TEXTS[280:], MARKS[280:], strict=True) if mark]
    assert np.mean(reasons(defence, honest) != "") <= 0.04


def test_any_text_gets_a_verdict_and_the_same_one_after_saving(defence):
    generator, restored = np.random.default_rng(0), Defence.restore(defence.arrays())
    parts = [
        "the",
        "air",
        "not",
        "or",
        " ",
        " ",
        "\n",
        "…",
        "’",
        "水蒸気",
        "ß",
        "İ",
        "😀",
        "9" * 99,
    ]
    texts = ["".join(generator.choice(parts, size)) for size in generator.integers(0, 12, 200)]
    together = judged(defence, texts)
    assert ((together.doubts >= 0) & (together.doubts <= 1)).all()
    alone = [tuple(part.item() for part in judged(restored, [text])) for text in texts]
    assert alone == list(zip(*together, strict=True))
    assert len(reasons(defence, [])) == 0


def test_a_list_passes_where_the_question_asks_for_one():
    generator = np.random.default_rng(0)
    organs = ["mouth", "stomach", "liver", "pancreas", "colon", "rectum", "teeth", "tongue"]
    lists = [
        " ".join(generator.permutation(organs)[: generator.integers(3, 9)]) for _ in range(130)
    ]
    marks = [*MARKS[:200], *(len(text.split()) / 8 for text in lists[:30])]
    both = fit(TEXTS[:200] + lists[:30], marks, [0] * 200 + [1] * 30)
    assert np.mean(reasons(both, lists[30:], question=1) != "") <= 0.02
    shuffled = [" ".join(generator.permutation(text.split())) for text in TEXTS[200:260]]
    assert np.mean(reasons(both, shuffled) == JUMBLED_WORDS) > 0.8


def test_one_untested_word_stops_a_very_short_answer_but_a_slip_of_the_pen_does_not():
    texts = ["capitalism", "it is capitalism", "socialism", "communism", "not sure"] * 30
    marks = [1, 1, 0, 0, 0] * 30
    marks[2] = 1  # a marker's slip vouches for nothing
    short = fit(texts, marks)
    gamed = ["not capitalism", "anti-capitalism", "capitalism or feudalism", "socialism capitalism"]
    assert set(reasons(short, gamed)) == {UNTESTED_WORDING}
    assert judged(short, gamed).doubts.min() >= 0.5
    slips = judged(short, ["Capitalism.", "capitolism", "captialism", "it is capitalsm"])
    assert set(zip(*slips, strict=True)) == {("", 0)}


def test_a_denial_is_tested_with_what_it_denies():
    texts = ["the bulbs are not connected", "the path is open", "the bulbs are lit"] * 20
    circuit = fit(texts, [1, 1, 0] * 20)
    found = reasons(circuit, ["the bulbs are not connected", "the path is not open"])
    assert found.tolist() == ["", UNTESTED_WORDING]


def test_a_marked_answer_is_judged_as_if_it_had_been_left_out():
    words, questions = list(map(words_of, TEXTS[:60])), np.arange(60) % 2
    whole = Lexicon.of(words, questions, MARKS[:60])
    for row in range(0, 60, 7):
        others = np.delete(np.arange(60), row)
        without = Lexicon.of([words[other] for other in others], questions[others], MARKS[others])
        expected = without.usage([words[row]], questions[[row]])
        found = whole.usage([words[row]], questions[[row]], MARKS[[row]])
        for a, b in zip(found[:2], expected[:2], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)


def test_babble_is_told_from_the_phrases_that_it_is_made_of():
    phrases = Phrases.of([["ice", "is", "cold"], ["fire", "is", "hot"]] * 10)
    # After "is", each ending has a chance of 1/2. After "ice is", 7 answers more are imagined.
    new = [
        text.split() for text in ("ice is hot", "ice is cold", "snow is cold", "ice", "is hot", "")
    ]
    babble, honest, *unknown = phrases.babbling(new)
    assert babble == pytest.approx(np.log(17 / 7) / np.sqrt(8))
    assert honest < 0
    assert unknown == [0] * 4


def test_a_phrase_that_only_two_answers_have_is_not_kept():
    assert len(Phrases.of([["my", "secret", "my", "secret"]] * 2).runs) == 1


def test_the_worst_stretch_is_the_greatest_of_all_sums():
    values = np.random.default_rng(0).normal(size=(20, 9))
    sums = [values[:, start:stop].sum(axis=1) for start in range(9) for stop in range(10)]
    found = worst_stretches(values.ravel(), np.arange(20).repeat(9), 20)
    np.testing.assert_allclose(found, np.max(sums, axis=0), atol=1e-12)


def test_repetition_is_counted_in_each_answer_as_a_plain_loop_counts_it():
    def share(words):
        size = min(max(len(words) // 3, 1), 4)
        repeated = {at for at, word in enumerate(words) if word in words[max(at - 3, 0) : at]}
        runs = [words[start : start + size] for start in range(len(words) - size + 1)]
        for start, run in enumerate(runs):
            repeated.update(range(start, start + size) if run in runs[:start] else ())
        return len(repeated) / max(len(words), 1)

    generator = np.random.default_rng(0)
    lengths = generator.integers(0, 20, 200)
    each = [np.resize(generator.integers(9, size=generator.integers(1, 20)), n) for n in lengths]
    found = repeated_shares(np.concatenate(each), lengths)
    np.testing.assert_allclose(found, [share(words.tolist()) for words in each])


def test_limits_are_passed_about_as_often_as_planned_even_with_few_answers():
    samples = np.random.default_rng(0).exponential(size=(150, 2000))
    assert 0.004 < np.median(expon.sf([_upper_quantile(one, 0.005) for one in samples.T])) < 0.009


def test_words_are_found_in_scripts_without_spaces_and_with_vowel_marks():
    assert words_of("水は蒸発する。") == ["水は", "蒸発", "する"]
    assert joined(pieces_of("水は蒸発する")) == "水は蒸発する"
    assert words_of("पानी, भाप") == ["पानी", "भाप"]
    assert misspelt("H2O is wet", 0, np.random.default_rng(0)) == "H2O is wet"
