"""How long a training took, by the clock and on the processor."""

import time
from typing import NamedTuple


class Duration(NamedTuple):
    """`cpu_seconds` count all threads. Other programs hardly change them, unlike `seconds`."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def plus(self, other: "Duration") -> "Duration":
        return Duration(self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds)

    def split_among(self, parts: int) -> "Duration":
        return Duration(self.seconds / parts, self.cpu_seconds / parts)


class Stopwatch:
    """It starts when it is made."""

    def __init__(self) -> None:
        self._clock, self._processor = time.perf_counter(), time.process_time()

    def read(self) -> Duration:
        return Duration(time.perf_counter() - self._clock, time.process_time() - self._processor)
