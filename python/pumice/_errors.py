"""The exceptions that the package raises."""

import enum


class Status(enum.IntEnum):
    """The kind of a failure; mirrors pm_status."""

    ARGUMENT = 1
    FILE = 2
    FORMAT = 3
    UNSUPPORTED = 4
    INPUT = 5
    MEMORY = 6
    DEVICE = 7
    CANCELLED = 8
    INTERNAL = 9
    STATE = 10
    CUSTOM_OP = 11


class Error(RuntimeError):
    """Any failure in Pumice. `status` tells its kind."""

    def __init__(self, message: str, status: Status = Status.INTERNAL) -> None:
        super().__init__(message)
        self.status = status


class InputError(Error, ValueError):
    """A call's arguments don't suit the model, or an option is wrong."""

    def __init__(self, message: str, status: Status = Status.INPUT) -> None:
        super().__init__(message, status)
