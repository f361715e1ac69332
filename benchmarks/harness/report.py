"""Tables of results and their verdicts, as Markdown and as JSON."""

import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from harness.bench import MB, cores

_LIBRARIES = (
    *("dataprep-kit", "pyarrow", "tokenizers", "fastokens", "nanotoken"),
    *("datatrove", "gigatoken", "duckdb", "datasets", "batched"),
    *("torch", "sentence-transformers", "onnxruntime", "pandera", "pandas", "ray"),
    *("numba", "resiliparse", "trafilatura", "spacy", "rapidgzip"),
)


@dataclass(frozen=True)
class Check:
    target: str
    met: bool

    def __str__(self) -> str:
        return f"{self.target}: {'met' if self.met else '**missed**'}"


def at_least(ratio: float, target: float) -> Check:
    return Check(f"at least {target:g}×", ratio >= target)


def under(value: float, limit: float, unit: str) -> Check:
    return Check(f"under {limit:,g} {unit}", value < limit)


@dataclass
class Table:
    """A row maps headings to values. Headings carry the units, so that numbers stay numbers."""

    title: str
    note: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def checks(self) -> Iterator[Check]:
        return (cell for row in self.rows for cell in row.values() if isinstance(cell, Check))

    def without_targets(self) -> "Table":
        rows = [
            {k: v for k, v in row.items() if v is not None and not isinstance(v, Check)}
            for row in self.rows
        ]
        return Table(self.title, self.note, rows)

    def markdown(self) -> str:
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        numeric = {h for row in self.rows for h in row if isinstance(row[h], int | float)}
        grid = [headings, ["--:" if heading in numeric else "---" for heading in headings]]
        grid += [[_shown(row.get(heading)) for heading in headings] for row in self.rows]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
        return "\n\n".join(filter(None, (f"## {self.title}", table, self.note))) + "\n"


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value).replace("|", r"\|")


def setting(corpus: Path, repeat: int) -> Table:
    facts = {
        "Processor": f"{_processor()}, {cores()} cores used",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Load before the run": f"{psutil.getloadavg()[0]:.2f}",
        "Libraries": ", ".join(_versions()),
        "Corpus": f"{corpus.name}, {corpus.stat().st_size / MB:,.1f} MB",
        "Repeats": f"{repeat}, interleaved; the median run is shown",
        "Peak MB": f"{'PSS' if psutil.LINUX else 'RSS'} of all processes together; timed runs "
        "are sampled sparsely and can miss the peak, the memory suite's are sampled densely",
    }
    return Table("Setting", rows=[{"What": name, "Value": fact} for name, fact in facts.items()])


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def _versions() -> Iterator[str]:
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(name)}"
