"""A vector for each token of an answer, which is what the defence against gaming reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import jax
import numpy as np
from flax import nnx

from jaxuq import text
from jaxuq.scoring.answers import Answers

# Where no layer is frozen, so many of the first member's stand in. They know word order already.
_LOWER_LAYERS = 4
_lower_layers: WeakKeyDictionary[text.TextEnsemble, text.Encoder] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class TokenVectors:
    """The frozen layers' output for `answers`, which `encoded` has already, or for other texts."""

    backbone: text.Backbone
    ensemble: Callable[[], text.TextEnsemble]
    answers: Answers
    encoded: text.EncodedAnswers
    cache_megabytes: int
    precision: str

    def marked(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`[token, width]` for each of these `answers`."""
        if self.encoded.hidden is not None or not len(rows):
            return self._each(self.encoded, rows)
        return self._read(self.encoded.windows.take(rows))

    def made(self, texts: list[str], sources: np.ndarray) -> Iterator[np.ndarray]:
        """The same for `texts`, each beside the reference of the answer that `sources` names."""
        references, length = self.answers.take(sources).lists()[1], self.encoded.window
        tokenized = self.backbone.tokenizer.tokenize(texts, references)
        if tokenized.references is not None:
            # A long reference would cost more than the text, and be reported as cut short.
            halves = [reference[: length // 2 - 2] for reference in tokenized.references]
            tokenized = replace(tokenized, references=halves)
        return self._read(tokenized.windows(length))

    def _read(self, windows: text.Windows) -> Iterator[np.ndarray]:
        lower = self.backbone.lower or _lower_layers_of(self.ensemble())
        tokens = replace(self.encoded, windows=windows, hidden=None)
        encoded = tokens.through(lower, self.cache_megabytes, self.precision)
        return self._each(encoded, np.arange(len(windows)))

    def _each(self, encoded: text.EncodedAnswers, rows: np.ndarray) -> Iterator[np.ndarray]:
        windows, tokenizer = encoded.windows, self.backbone.tokenizer
        own = ~np.isin(windows.tokens, [tokenizer.start, tokenizer.end]) & (windows.types == 0)
        starts = windows.answer_starts
        for start, stop in zip(starts[rows], starts[rows + 1], strict=True):
            yield np.asarray(encoded.hidden[start:stop])[own[start:stop]]


def _lower_layers_of(ensemble: text.TextEnsemble) -> text.Encoder:
    if ensemble not in _lower_layers:
        encoder = ensemble.member(0).encoder
        layers = min(_LOWER_LAYERS, max(encoder.config.layers - 1, 1))
        graph, weights = nnx.split(encoder.split(layers)[0])
        _lower_layers[ensemble] = nnx.merge(graph, jax.device_put(weights))
    return _lower_layers[ensemble]
