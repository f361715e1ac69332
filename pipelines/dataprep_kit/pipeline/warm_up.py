"""What a worker does while the driver sets the stages up, which may mean waiting for the Hub."""

from collections.abc import Callable, Sequence
from importlib import import_module

# Every task needs them, and the first would wait a tenth of a second for them.
_MODULES = (
    "pyarrow.compute",
    "numpy.ma",
    "dataprep_kit.pipeline.check_columns",
    "dataprep_kit.pipeline.run_task",
)


def warm_up(calls: Sequence[Callable[[], object]]) -> None:
    """`calls` are those of the stages."""
    for call in calls:
        call()
    for module in _MODULES:
        import_module(module)
