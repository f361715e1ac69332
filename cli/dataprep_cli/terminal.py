"""Writing to the terminal. Users' text is always shown as text."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from dataprep_kit.escaping import escaped
from dataprep_kit.jobs.progress import Progress, TqdmProgress

_SECONDS_BETWEEN_LOG_LINES = 10


def console(stream: TextIO) -> Any:
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def say(text: str, style: str = "", stream: TextIO | None = None) -> None:
    """A line, on stderr unless told otherwise. It must not start with users' text."""
    stream = stream or sys.stderr
    line = escaped(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    if style and stream.isatty():
        console(stream).print(line, style=style, soft_wrap=True)
    else:
        stream.write(line + "\n")


def show_facts(title: str, facts: Iterable[tuple[str, str]], stream: TextIO | None = None) -> None:
    say(title, "bold", stream or sys.stdout)
    for label, value in facts:
        say(f"  {label:<10}{value}", "", stream or sys.stdout)


class _RichProgress:
    def __init__(self) -> None:
        self._bar: Any = None

    def start(self, label: str, total: int) -> None:
        from rich import progress

        self.close()
        self._bar = progress.Progress(
            progress.TextColumn(label),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console(sys.stderr),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(label, total=total)
        self._left = total
        self._bar.start()

    def advance(self, size: int) -> None:
        size = min(size, self._left)
        self._left -= size
        self._bar.advance(self._task, size)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def progress_display() -> Progress:
    if sys.stderr.isatty():
        return _RichProgress()
    every = _SECONDS_BETWEEN_LOG_LINES
    layout = "{desc}: {percentage:.0f}% of {total_fmt}B, {rate_fmt}, {remaining} left\n"
    return TqdmProgress(delay=every, mininterval=every, maxinterval=6 * every, bar_format=layout)
