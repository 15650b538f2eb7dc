import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuq.scoring.explanation.removal import find_words, without


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("CO2 rose 1,5% in 1990-91", ["CO2", "rose", "1,5", "in", "1990", "91"]),
        ("Straße STRASSE cafe\u0301 café", ["Straße", "cafe\u0301"]),
        ("पानी गरम है।", ["पानी", "गरम", "है"]),
        ("الماء يتبخّر.", ["الماء", "يتبخّر"]),
        ("물이 증발한다", ["물이", "증발한다"]),
        ("エネルギーをATPに変える", ["エネルギー", "を", "ATP", "に", "変", "える"]),
        ("น้ำระเหยไป", ["น้ำระ", "เหยไ", "ป"]),
        (" ?! … ", []),
    ],
)
def test_words_in_many_scripts(text, words):
    assert list(find_words(text)) == words


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("ab1 .-'\n+水がカก\u0301") | st.text(max_size=30))
def test_words_never_overlap_and_only_they_and_spaces_are_taken_out(text):
    words = find_words(text)
    covered = [at for spans in words.values() for span in spans for at in range(*span)]
    assert len(covered) == len(set(covered))
    assert {at for at, character in enumerate(text) if character.isalnum()} <= set(covered)
    for spans in words.values():
        gone = {at for span in spans for at in range(*span)}
        kept = "".join(character for at, character in enumerate(text) if at not in gone)
        assert without(text, spans).replace(" ", "") == kept.replace(" ", "")


@pytest.mark.parametrize(
    ("text", "left"),
    [("a x x b", "a b"), ("x a", "a"), ("a x.", "a."), ("a x水", "a 水"), ("a\nx b", "a\nb")],
)
def test_the_neighbours_of_a_removed_word_stay_apart(text, left):
    assert without(text, find_words(text)["x"]) == left
