"""What is loaded for the workers while the driver starts up, and perhaps waits for the Hub."""

from importlib import import_module

# Every task needs them.
_MODULES = (
    "pyarrow.compute",
    "numpy.ma",
    "dataprep_kit.pipeline.check_columns",
    "dataprep_kit.pipeline.run_task",
)


def import_modules() -> None:
    for module in _MODULES:
        import_module(module)


def start_early() -> None:
    """For a program that is likely to run a pipeline, but has yet to read its arguments."""
    from dataprep_kit.executors.fork_server import start_spare

    start_spare().preload(import_modules)
