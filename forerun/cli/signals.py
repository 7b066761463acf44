"""Ending a command that runs things, when the user stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from typer import Exit

from forerun.cli.output import tell


@contextmanager
def stoppable(message: str) -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that what was started is tidied away before we end."""
    received: list[int] = [signal.SIGINT]

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    can_listen = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, interrupt) if can_listen else None
    try:
        yield
    except KeyboardInterrupt:
        tell(f"Interrupted. {message}".strip())
        raise Exit(128 + received[-1]) from None
    finally:
        if can_listen:
            signal.signal(signal.SIGTERM, before)
