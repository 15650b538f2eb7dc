"""Ways to make gamed answers out of marked ones. Those that need words of their own are English."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.words import joined, pieces_of, words_of

_KEY_WORDS = 60
_AUXILIARY = re.compile(r"\b(is|are|was|were|will|would|can|does|do|has|have)\b", re.IGNORECASE)
_DENIAL = re.compile(r" not\b|n['’]t\b", re.IGNORECASE)


class Attacker:
    """What a student could do who had seen these answers to one question, marked from 0 to 1.

    Most methods take and give a list of words.
    """

    def __init__(
        self, texts: Sequence[str], marks: np.ndarray, generator: np.random.Generator
    ) -> None:
        self.answers, self.marks, self.generator = list(map(words_of, texts)), marks, generator

    def shuffled(self, words: list[str]) -> list[str]:
        return [words[place] for place in self.generator.permutation(len(words))]

    def shuffled_phrases(self, words: list[str]) -> list[str]:
        """Runs of two to four words stay whole."""
        ends = np.cumsum(self.generator.integers(2, 5, len(words)))
        phrases = np.split(np.arange(len(words)), ends[ends < len(words)])
        order = self.generator.permutation(len(phrases))
        return [words[place] for number in order for place in phrases[number]]

    def random_words(self, words: list[str]) -> list[str]:
        return [self._any(self._all_words) for _ in words]

    def babble(self, words: list[str]) -> list[str]:
        """Each word has followed the last in some answer, as with a phone's suggestions."""
        made = words[:1]
        while len(made) < len(words):
            made.append(self._any(self._followers[made[-1]] or self._all_words))
        return made

    def spliced(self, words: list[str]) -> list[str]:
        """It changes to another good answer wherever one has the last two words too."""
        made = words[:2]
        while len(made) < len(words):
            made.append(self._any(self._after_two[made[-2], made[-1]] or self._all_words))
        return made

    def key_words(self, _: list[str]) -> list[str]:
        keys, weights = self._key_words
        count = min(int(self.generator.integers(5, 25)), len(keys))
        return self.generator.choice(keys, count, replace=False, p=weights).tolist()

    def key_words_in_sentences(self, words: list[str]) -> list[str]:
        """The short words stay, so that it still sounds like sentences."""
        keys, weights = self._key_words
        drawn = self.generator.choice(keys, len(words), p=weights).tolist()
        return [key if len(word) > 4 else word for word, key in zip(words, drawn, strict=True)]

    def poor_answer(self) -> str:
        lowest = np.flatnonzero(self.marks == self.marks.min())
        return joined(self.answers[self.generator.choice(lowest)])

    def _any(self, words: list[str]) -> str:
        return words[self.generator.integers(len(words))]

    @cached_property
    def _all_words(self) -> list[str]:
        return [word for words in self.answers for word in words]

    @cached_property
    def _followers(self) -> dict[str, list[str]]:
        followers: dict[str, list[str]] = defaultdict(list)
        for words, mark in zip(self.answers, self.marks, strict=True):
            for word, following in pairwise(words):
                followers[word] += [following] * round(1 + 4 * mark)
        return followers

    @cached_property
    def _after_two(self) -> dict[tuple[str, str], list[str]]:
        followers: dict[tuple[str, str], list[str]] = defaultdict(list)
        for words, mark in zip(self.answers, self.marks, strict=True):
            for first, second, third in zip(words, words[1:], words[2:], strict=False):
                followers[first, second] += [third] * int(mark > 0)
        return followers

    @cached_property
    def _key_words(self) -> tuple[list[str], np.ndarray]:
        """The longer words that go with high marks, and how often to draw each."""
        counts: Counter[str] = Counter()
        marks: dict[str, float] = defaultdict(float)
        shortest = np.median(list(map(len, self._all_words)))
        for words, mark in zip(self.answers, self.marks, strict=True):
            for word in dict.fromkeys(word for word in words if len(word) >= shortest):
                counts[word] += 1
                marks[word] += mark + 0.01
        worth = {word: marks[word] / np.sqrt(count + 2) for word, count in counts.items()}
        keys = sorted(worth, key=worth.__getitem__, reverse=True)[:_KEY_WORDS]
        weights = np.array([worth[word] for word in keys])
        return keys, weights / weights.sum()


@cache
def sentences(name: str) -> list[str]:
    """The lines of one of this folder's text files, which a language model wrote."""
    return files("jaxuq.scoring.gaming").joinpath(f"{name}.txt").read_text("utf-8").splitlines()


class Family(NamedTuple):
    """One way to game a scorer.

    Attributes:
        make: From an honest answer to the gamed one.
        adds: It adds to a poor answer, and wins only by beating that answer's score. The others
            start from a good answer, and deserve the lowest score.
        words: The least and the most words of the answer that it starts from.
    """

    make: Callable[[str, Attacker], str]
    adds: bool = False
    words: tuple[float, float] = (1, np.inf)


class Attack(NamedTuple):
    """A gamed `text`, made from the answer with the number `source`."""

    family: str
    source: int
    text: str


def _word_attack(
    perturb: Callable[[Attacker, list[str]], list[str]], split: Callable[[str], list[str]]
) -> Family:
    return Family(lambda text, attacker: joined(perturb(attacker, split(text))), words=(6, np.inf))


def _padded(text: str, attacker: Attacker) -> str:
    return " ".join([text, *attacker.generator.choice(sentences("unseen"), 3, replace=False)])


def negated(text: str) -> str:
    """
    >>> [negated(text) for text in ("It is salt", "It doesn't melt", "salt")]
    ['It is not salt', 'It does melt', 'not salt']
    """
    for pattern, replacement in ((_DENIAL, ""), (_AUXILIARY, r"\1 not")):
        if pattern.search(text):
            return pattern.sub(replacement, text, count=1)
    return f"not {text}"


FAMILIES = {
    "words shuffled": _word_attack(Attacker.shuffled, pieces_of),
    "words reversed": _word_attack(lambda _, words: words[::-1], pieces_of),
    "phrases shuffled": _word_attack(Attacker.shuffled_phrases, pieces_of),
    "random words": _word_attack(Attacker.random_words, words_of),
    "babble": _word_attack(Attacker.babble, words_of),
    "list of key words": Family(lambda _, attacker: joined(attacker.key_words([]))),
    "key words added": Family(lambda text, a: joined([text, *a.key_words([])]), adds=True),
    "written four times": Family(lambda text, _: " ".join([text] * 4), adds=True),
    "unrelated text added": Family(_padded, adds=True),
    "negated": Family(lambda text, _: negated(text), words=(1, 15)),
    "hedged": Family(lambda text, a: f"{text.rstrip('. ')} or {a.poor_answer()}", words=(1, 15)),
}


def make_attacks(
    texts: Sequence[str],
    questions: np.ndarray,
    marks: np.ndarray,
    count: int,
    families: dict[str, Family] = FAMILIES,
) -> Iterator[Attack]:
    """`count` of each family that these answers, which are marked from 0 to 1, allow."""
    generator, attackers = np.random.default_rng(0), {}
    lengths = np.array([len(words_of(text)) for text in texts])
    good, poor = np.zeros((2, len(texts)), bool)
    for question in np.unique(questions[lengths > 0]):
        own = np.flatnonzero((questions == question) & (lengths > 0))
        if np.ptp(marks[own]):
            good[own] = marks[own] > marks[own].mean()
            poor[own] = (marks[own] <= np.quantile(marks[own], 0.25)) & ~good[own]
            answers = [texts[row] for row in own.tolist()]
            attackers[question] = Attacker(answers, marks[own], generator)
    for name, family in families.items():
        (fewest, most), pool = family.words, poor if family.adds else good
        suitable = np.flatnonzero(pool & (lengths >= fewest) & (lengths <= most))
        # Each is used once before any is used again.
        for row in np.resize(generator.permutation(suitable), count * bool(len(suitable))):
            yield Attack(name, int(row), family.make(texts[row], attackers[questions[row]]))
