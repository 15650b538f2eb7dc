"""The errors that are meant for users.

A message names an argument in backticks, as `scale` or `overwrite=True`, and never a flag. The
command line turns those into its flags.
"""


class InputError(ValueError):
    """A mistake in the data, settings or files given. The message says what to do about it."""


class CheckpointMismatch(InputError):
    """A checkpoint belongs to a run with other data or settings."""


class TrainingStopped(Exception):
    """Training ended early on a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Training stopped. Make the same call again to go on.")
        self.signal_number = signal_number
