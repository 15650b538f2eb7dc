"""Ways to make a gamed answer out of marked ones. Most take and give a list of words."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise

import numpy as np

from jaxuq.scoring.gaming.words import joined, words_of

_KEY_WORDS = 60


class Tricks:
    """What a student could do who had seen these answers to one question, marked from 0 to 1."""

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
