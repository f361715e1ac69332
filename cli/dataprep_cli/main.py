"""The entry point, and how the process ends."""

import gc
import os
import signal
import sys
from itertools import pairwise
from types import FrameType

from dataprep_cli.streams import StdoutFailed, guard_streams
from dataprep_kit.core.errors import CANNOT_RUN


def _terminated(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt(number)


def _will_start_workers(arguments: list[str]) -> bool:
    """A guess, long before they are parsed. An output that exists may be up to date."""
    pairs = set(pairwise(arguments))
    if "--dry-run" in arguments or pairs & {("--workers", "0"), ("--executor", "ray")}:
        return False
    outputs = [value for flag, value in pairs if flag in ("-o", "--output")]
    return any("://" not in output and not os.path.exists(output) for output in outputs)


def main() -> None:
    gc.set_threshold(200_000)  # importing makes no garbage, and collecting it slows start-up
    guard_streams()
    signal.signal(signal.SIGTERM, _terminated)
    try:
        try:
            if _will_start_workers(sys.argv):
                from dataprep_kit.pipeline.warm_up import start_early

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
