"""Where the `forerun` program and `python -m forerun` start."""

import signal
import sys

INTERRUPTED = 130


def run() -> None:
    """Run the program so that Ctrl-C ends it quietly at any moment.

    A library that is interrupted while it is imported may raise another error in its place.
    """
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from forerun.cli.main import main

        main()
    except BaseException:
        if not interrupted:
            raise
        sys.exit(INTERRUPTED)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # for Python's own clean-up


if __name__ == "__main__":
    run()
