"""An answer as words, in any script."""

import re
import string
import unicodedata
from collections.abc import Iterable

import numpy as np

# Thai, Lao, Burmese, Khmer, kana and Han put no spaces between words. Two characters stand for one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = re.escape(string.punctuation) + "\u00a1-\u00bf\u2000-\u206f\u3000-\u303f\uff01-\uff0f"
_LETTER = rf"[^\s{_MARKS}{_UNSPACED}]"
_WORD = re.compile(rf"{_LETTER}+(?:['’]{_LETTER}+)*|[{_UNSPACED}]{{1,2}}")
_NEEDLESS_SPACE = re.compile(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


def words_of(text: str) -> list[str]:
    """In lower case, without punctuation.

    >>> words_of("It isn't 5%, OK?")
    ['it', "isn't", '5', 'ok']
    """
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower().replace("’", "'"))


def pieces_of(text: str) -> list[str]:
    """The words as they were typed, each with the punctuation that follows it."""
    starts = [found.start() for found in _WORD.finditer(text)]
    return [text[a:b].strip() for a, b in zip(starts, [*starts[1:], None], strict=False)]


def joined(words: Iterable[str]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(words))


def punctuated_like(text: str, words: Iterable[str]) -> str:
    """`text` with `words` in place of its own, which keeps its punctuation and its capitals.

    >>> punctuated_like("Salt, then water.", ["ice", "and", "sun"])
    'Ice, and sun.'
    """
    supply = iter(words)

    def swap(found: re.Match[str]) -> str:
        word = next(supply, "")
        return word.capitalize() if found[0][0].isupper() else word

    return _WORD.sub(swap, text)


def misspelt(text: str, share: float, generator: np.random.Generator) -> str:
    """With a letter dropped, doubled, moved or changed in about `share` of the longer words."""

    def slip(found: re.Match[str]) -> str:
        word = found[0]
        if len(word) < 3 or generator.random() >= share:
            return word
        at, other = generator.integers(1, len(word)), text[generator.integers(len(text))]
        before, last, letter, after = word[: at - 1], word[at - 1], word[at], word[at + 1 :]
        slips = [last, last + letter * 2, letter + last, last + (other * other.isalpha())]
        return before + slips[generator.integers(len(slips))] + after

    return _WORD.sub(slip, text)
