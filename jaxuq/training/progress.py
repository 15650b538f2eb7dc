"""A progress bar on standard error, shown when jaxuq's logger is set to INFO."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done. A log file gets a line now and then."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=not (console.is_terminal and logger.isEnabledFor(logging.INFO)),
    )
    task = bar.add_task(label, total=total, completed=done)
    last_line = bar.get_time()

    def report(completed: int) -> None:
        nonlocal last_line
        bar.update(task, completed=completed)
        left = bar.tasks[0].time_remaining
        if bar.disable and left and bar.get_time() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = bar.get_time()
            logger.info("%s: %d%%, %d:%02d left", label, 100 * completed / total, *divmod(left, 60))

    if not bar.disable:
        bar.start()
    try:
        yield report
    finally:
        if not bar.disable:
            bar.stop()
