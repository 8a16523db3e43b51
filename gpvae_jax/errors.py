"""The errors that are meant for a person to read."""


class GpvaeError(Exception):
    """A failure whose message names its cause and its remedy, so that it needs no traceback."""


class InputError(GpvaeError, ValueError):
    """The data, settings or run cannot be used as given."""


class DivergedError(GpvaeError, FloatingPointError):
    """Training met a loss or a weight that is not finite."""


class StorageError(GpvaeError, OSError):
    """A run could not be written or read back."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after its state was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
