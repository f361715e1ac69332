"""dataprep as a library: one function for each command, with the same options."""

import importlib
from typing import TYPE_CHECKING, Any

from dataprep_kit.errors import DataprepError
from dataprep_kit.version import __version__

if TYPE_CHECKING:
    from dataprep_kit.commands.convert import convert
    from dataprep_kit.commands.inspect import inspect
    from dataprep_kit.commands.tokenize import tokenize
    from dataprep_kit.commands.verify import Verification, verify
    from dataprep_kit.inspection.result import Inspection
    from dataprep_kit.jobs.summary import Summary

__all__ = [
    "DataprepError",
    "Inspection",
    "Summary",
    "Verification",
    "__version__",
    "convert",
    "inspect",
    "tokenize",
    "verify",
]

# Imported on first use: every worker imports this package, and needs none of them.
_HOMES = {
    "Inspection": "inspection.result",
    "Summary": "jobs.summary",
    "Verification": "commands.verify",
    "convert": "commands.convert",
    "inspect": "commands.inspect",
    "tokenize": "commands.tokenize",
    "verify": "commands.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
