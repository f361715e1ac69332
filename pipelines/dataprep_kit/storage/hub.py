"""What every use of `huggingface_hub` shares."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGERS = ("huggingface_hub.utils._http", "huggingface_hub.file_download")


@contextmanager
def quiet_hub() -> Iterator[None]:
    """It logs each retry, with the URL, and the Hub's advertisements. Errors are raised anyway."""

    def worth_showing(record: logging.LogRecord) -> bool:
        # This wait can last minutes, and would look like a hang.
        return str(record.msg).startswith("Rate limited") or "HF_HUB_VERBOSITY" in os.environ

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(worth_showing)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(worth_showing)
