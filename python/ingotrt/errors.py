"""Turns the API's logged errors into exceptions, and sends its other messages to the logger named "ingotrt"."""

import logging
import threading
from typing import TypeVar

from ingotrt._core import ILogger

T = TypeVar("T")

LOG = logging.getLogger("ingotrt")
LEVELS = {ILogger.WARNING: logging.WARNING, ILogger.INFO: logging.INFO, ILogger.VERBOSE: logging.DEBUG}


class Error(RuntimeError):
    """Ingot refused or failed. The message says why."""


class Pending(threading.local):
    def __init__(self) -> None:
        self.errors: list[str] = []


class RaisingLogger(ILogger):
    """A call that fails has logged the cause on the same thread, where `check` finds it."""

    def __init__(self) -> None:
        super().__init__()
        self.pending = Pending()

    def log(self, severity: ILogger.Severity, message: str) -> None:
        if severity in LEVELS:
            LOG.log(LEVELS[severity], message)
        else:
            self.pending.errors.append(message)

    def check(self, result: T | None) -> T:
        """Returns the result of a call, unless it is the None or False of a failure."""
        errors = self.pending.errors
        if errors:
            self.pending.errors = []
        if result is None or result is False:
            raise Error(
                "\n".join(errors) or "the call failed; the logger of the engine's runtime or builder has the cause"
            )
        for message in errors:  # About earlier work that was still running when its call returned.
            LOG.error(message)
        return result


LOGGER = RaisingLogger()
check = LOGGER.check
