"""The entry point, and how the process ends."""

import gc
import signal
import sys
from types import FrameType

from dataprep_cli.streams import StdoutFailed, guard_streams
from dataprep_kit.core.errors import CANNOT_RUN
from dataprep_kit.pipeline.warm_up import start_early

_WRITING = ("blend", "cache", "convert", "curate", "embed", "tokenize")


def _terminated(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt(number)


def main() -> None:
    gc.set_threshold(200_000)  # importing makes no garbage, and collecting it slows start-up
    guard_streams()
    signal.signal(signal.SIGTERM, _terminated)
    try:
        try:
            if sys.argv[1:2] and sys.argv[1] in _WRITING and "--help" not in sys.argv:
                start_early()
            from dataprep_cli.app import application

            application(*sys.argv[1:2])(prog_name="dataprep")
        finally:
            sys.stdout.flush()
    except StdoutFailed as failure:
        if not failure.reader_left:
            sys.stderr.write(f"error: stdout cannot be written: {failure.cause}\n")
        sys.exit(failure.exit_code)
    except KeyboardInterrupt as stop:  # during start-up
        sys.exit(128 + int(stop.args[0] if stop.args else signal.SIGINT))
    except Exception:  # a bug. Python's own exit status, 1, would blame the data
        sys.excepthook(*sys.exc_info())
        sys.exit(CANNOT_RUN)
    finally:
        gc.freeze()  # or the interpreter spends a tenth of a second collecting as it exits
