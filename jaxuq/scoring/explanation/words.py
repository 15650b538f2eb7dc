"""An answer's words in any script, and the answer without some of them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

Span = tuple[int, int]

# A text is spelt in kinds of character, one letter each, and words are found in that spelling.
_KIND_BY_NAME = {
    "CJK": "h",
    "IDEOGRAPHIC": "h",
    "HIRAGANA": "i",
    "KATAKANA": "k",
    "HALFWIDTH KATAKANA": "k",
    **dict.fromkeys(("THAI", "LAO", "KHMER", "MYANMAR"), "t"),
}
_KIND_BY_CHARACTER = {
    "'": "'",
    "’": "'",
    ".": ".",
    ",": ".",
    "-": "-",
    "\u200c": "m",
    "\u200d": "m",
}
_SPACED = r"(?:(?<![wd])-(?=d))?[wd](?:[wdm]|'(?=w)|(?<=d)\.(?=d))*|sm*"
# With no dictionary, Thai and its neighbours are cut every few letters, and Chinese at each.
_WORD = re.compile(rf"{_SPACED}|(?:tm*){{1,4}}|hm*")
# Japanese changes script at most of its word boundaries.
_JAPANESE_WORD = re.compile(rf"{_SPACED}|(?:tm*){{1,4}}|h[hm]*|i[im]*|k[km]*")


def find_words(text: str) -> dict[str, list[Span]]:
    """Each different word, as first written, and everywhere that it stands.

    >>> find_words("It isn't -2.5; it is x+1.")
    ... # doctest: +NORMALIZE_WHITESPACE
    {'It': [(0, 2), (15, 17)], "isn't": [(3, 8)], '-2.5': [(9, 13)], 'is': [(18, 20)],
     'x': [(21, 22)], '+': [(22, 23)], '1': [(23, 24)]}
    >>> list(find_words("水蒸気がコップで冷えた。")), list(find_words("水变冷"))
    (['水蒸気', 'が', 'コップ', 'で', '冷', 'えた'], ['水', '变', '冷'])
    """
    kinds = "".join(map(_kind, text))
    pattern = _JAPANESE_WORD if "i" in kinds or "k" in kinds else _WORD
    spellings: dict[str, str] = {}
    words: dict[str, list[Span]] = {}
    for found in pattern.finditer(kinds):
        word = text[found.start() : found.end()]
        first = spellings.setdefault(unicodedata.normalize("NFC", word).casefold(), word)
        words.setdefault(first, []).append(found.span())
    return words


def without(text: str, spans: Iterable[Span]) -> str:
    """As a person would delete them: a word takes one of its spaces with it.

    >>> without("Not hot, not cold (not)", find_words("Not hot, not cold (not)")["Not"])
    'hot, cold ()'
    """
    for start, end in sorted(spans, reverse=True):
        before, after = text[:start], text[end:]
        if before.endswith(" ") and not after[:1].isalnum():
            before = before[:-1]
        elif not before[-1:].strip():
            after = after.removeprefix(" ")
        text = before + after
    return text


@cache
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "L":
        name = unicodedata.name(character, "")
        return next((kind for start, kind in _KIND_BY_NAME.items() if name.startswith(start)), "w")
    by_category = {"M": "m", "N": "d", "S": "s"}.get(category[0], " ")
    return _KIND_BY_CHARACTER.get(character, by_category)
