"""Work that several scorers of the same rows can share."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Reuse:
    """Remembers encoders, encodings, trained members and their outputs.

    Attributes:
        seconds_saved: How long the work took that was handed out again.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, float]] = {}
        self.seconds_saved = 0.0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key in self._kept:
            self.seconds_saved += self._kept[key][1]
        else:
            started = time.perf_counter()
            self._kept[key] = make(), time.perf_counter() - started
        return self._kept[key][0]


class NoReuse(Reuse):
    """Remembers nothing, so that memory stays flat."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        return make()
