"""The errors that are meant for users."""


class InputError(ValueError):
    """A mistake in the data, settings or files given. The message says what to do about it."""


class TrainingStopped(Exception):
    """Training ended early on a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Training stopped. Run the same command with --resume to go on.")
        self.signal_number = signal_number
