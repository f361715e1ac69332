"""The entry point, and how the process ends."""

import gc
import os
import signal
import sys
from types import FrameType


def _terminated(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt(number)


def main() -> None:
    gc.set_threshold(200_000)  # importing makes no garbage, and collecting it slows start-up
    from dataprep_cli.app import application

    signal.signal(signal.SIGTERM, _terminated)
    try:
        application(*sys.argv[1:2])(prog_name="dataprep")
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    finally:
        gc.freeze()  # or the interpreter spends a tenth of a second collecting as it exits
