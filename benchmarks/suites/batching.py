"""`dynamically` under load and beside `batched`, and one tokenizer shared by 16 threads."""

from collections.abc import Iterator

from harness.bench import Bench, median
from harness.measure import BenchError, Measurement
from harness.models import locate
from harness.report import Check, Table, at_least

_MANY = 4_194_304
_LIST = 1024
_TOKENIZER_CALLS = 4000
_FAULTS = ("lost", "doubled", "misdelivered")
_CALLERS = {
    "threads": "64 threads",
    "asyncio": "64 tasks, blocking function",
    "async-def": "64 tasks, `async def`",
}
# Mode, items, items per call, and the target in times the speed of `batched`.
_RACES = [
    ("threads", 65_536, _LIST, 20),
    ("asyncio", 65_536, _LIST, 20),
    ("threads", 8_192, 1, 1),
    ("asyncio", 8_192, 1, 1),
]
_LONE_CALLS = 100


def run(bench: Bench) -> Iterator[Table]:
    yield _delivery(bench)
    yield _speed(bench)
    yield _lone_call(bench)
    yield _shared_tokenizer(bench)


def _command(bench: Bench, library: str, mode: str, items: int, per_call: int) -> list[object]:
    return bench.script("peers/batcher_load.py", library, mode, items, per_call)


def _checked(run: Measurement) -> Measurement:
    if any(run.said[fault] for fault in _FAULTS):
        raise BenchError(f"dynamically gave wrong results: {run.said}")
    return run


def _seconds_of_both(bench: Bench, *load: object) -> tuple[float, float]:
    runs = bench.in_turn({name: _command(bench, name, *load) for name in ("dataprep", "batched")})
    ours, theirs = map(_checked, runs["dataprep"]), runs["batched"]
    return median(ours, "seconds").said["seconds"], median(theirs, "seconds").said["seconds"]


def _delivery(bench: Bench) -> Table:
    table = Table(f"{_MANY:,} items through `dynamically`", f"In lists of {_LIST:,}; one run each.")
    for mode, callers in _CALLERS.items():
        said = _checked(bench.run(callers, _command(bench, "dataprep", mode, _MANY, _LIST))).said
        row = {"Callers": callers, "Items/s": round(_MANY / said["seconds"])}
        row |= {fault.capitalize(): said[fault] for fault in _FAULTS}
        table.rows.append(row | {"Target": Check("none", not any(said[f] for f in _FAULTS))})
    return table


def _speed(bench: Bench) -> Table:
    table = Table("`dynamically` beside `batched`", "A trivial function, and default options.")
    for mode, items, per_call, target in _RACES:
        ours, theirs = _seconds_of_both(bench, mode, items, per_call)
        table.rows.append(
            {
                "Callers": _CALLERS[mode],
                "Items": items,
                "Per call": per_call,
                "dataprep, items/s": round(items / ours),
                "batched, items/s": round(items / theirs),
                "Speed-up": theirs / ours,
                "Target": at_least(theirs / ours, target),
            }
        )
    return table


def _lone_call(bench: Bench) -> Table:
    ours, theirs = _seconds_of_both(bench, "lone", _LONE_CALLS, 1)
    row = {"dataprep, ms": ours * 1000, "batched, ms": theirs * 1000}
    note = f"The median of {_LONE_CALLS} calls at random moments, with `timeout_ms=5`."
    return Table("A lone call's delay", note, [row | {"Target": Check("no worse", ours <= theirs)}])


def _shared_tokenizer(bench: Bench) -> Table:
    _, path = locate("bert", bench.corpus)
    command = bench.script("peers/shared_tokenizer.py", path, _TOKENIZER_CALLS)
    table = Table("One BERT tokenizer, 16 threads, 16 lengths", f"{_TOKENIZER_CALLS:,} calls.")
    for guard, said in bench.run("shared tokenizer", command).said.items():
        row = {"Guard": guard} | {name.capitalize(): value for name, value in said.items()}
        if guard != "no lock":
            if said["failures"] or said["wrong"]:
                raise BenchError(f"a locked tokenizer gave wrong results: {said}")
            row["Target"] = Check("no failures, none wrong", True)
        table.rows.append(row)
    return table
