"""The driver's records lie on disk, and its memory does not follow the number of spill blocks."""

import random
import sqlite3
import tracemalloc

import pytest

import dataprep_kit
from dataprep_kit.core.on_disk import DiskList, DiskSet
from dataprep_kit.stages import Dedup, Shuffle
from dataprep_kit.stages.phases import runner, sort
from support import documents, jsonl, refusal, snapshot, write


def test_a_list_and_its_slices_read_as_pythons_do():
    items, rng = list(range(1000, 1300)), random.Random(0)
    stored = DiskList(int, items[:200])
    for item in items[200:]:
        stored.append(item)
    for _ in range(200):
        outer, inner = (slice(rng.randint(-320, 320), rng.randint(-320, 320)) for _ in range(2))
        assert list(stored[outer][inner]) == items[outer][inner]
    assert (stored[-1], stored[10:][5]) == (1299, 1015)
    with pytest.raises(IndexError):
        stored[:5][5]


def test_groups_keep_their_order_and_come_sorted():
    items = random.Random(0).choices(range(10**6), k=30_000)  # more than stays in memory
    groups = DiskList.grouped(int, items, lambda item: item % 37)
    assert [(key, list(group)) for key, group in groups.items()] == [
        (key, [item for item in items if item % 37 == key]) for key in range(37)
    ]
    assert DiskList.grouped(int, [], abs) == {}


def test_a_set_takes_any_file_name():
    names = DiskSet(["a", "a", "b\udcff"])
    assert "a" in names and "b" not in names and "b\udcff" not in names


def test_a_full_disk_names_the_way_out(monkeypatch):
    def small(*arguments, connect=sqlite3.connect, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 8")
        return connection

    monkeypatch.setattr(sqlite3, "connect", small)
    assert "TMPDIR" in refusal(DiskList, str, ["x" * 1000] * 1000, exit_code=2)


def test_joining_copies_all_but_slices_that_follow_each_other():
    one, other = DiskList(int, range(6)), DiskList(int, range(10, 16))
    for parts in ([], [one[:2], one[3:]], [one[:2], other[2:]], [one[:2], [7], one[2:]]):
        assert list(DiskList.joined(int, parts)) == [item for part in parts for item in part]
    whole = DiskList.joined(int, [one[1:2], one[2:5]])
    assert list(whole) == [1, 2, 3, 4] and whole._database is one._database


def test_a_step_with_very_many_blocks_gets_them_in_a_file(tmp_path, monkeypatch):
    source = write(tmp_path / "in.jsonl", jsonl(documents(500) * 2))
    options = {"stage": [Dedup(), Shuffle()], "shard_size": "16kB", "workers": 0}
    dataprep_kit.convert(source, tmp_path / "usual", **options)
    monkeypatch.setattr(runner, "_BLOCKS_AT_ONCE", 2)
    dataprep_kit.convert(source, tmp_path / "listed", **options)
    assert snapshot(tmp_path / "listed") == snapshot(tmp_path / "usual")


@pytest.mark.slow
def test_a_sort_holds_no_record_of_a_block(tmp_path, monkeypatch):
    source, run_phases, seen = tmp_path / "in.jsonl", Shuffle.run_phases, []

    def watched(self, blocks, phases):
        tracemalloc.start()
        try:
            runs = run_phases(self, blocks, phases)
            seen.append((sum(map(len, runs.runs)), tracemalloc.get_traced_memory()[1]))
        finally:
            tracemalloc.stop()
        return runs

    monkeypatch.setattr(Shuffle, "run_phases", watched)
    monkeypatch.setattr(sort, "BITS_PER_PASS", 7)  # so that one pass makes many blocks
    for name, rows in (("first", 2000), ("few", 2000), ("many", 30_000)):
        write(source, jsonl(f"{number:0100d}" for number in range(rows)))
        dataprep_kit.convert(source, tmp_path / name, shuffle=True, shard_size="16kB", workers=1)
    _, (few, peak_of_few), (many, peak_of_many) = seen
    assert many > 50 * few
    assert (peak_of_many - peak_of_few) / many < 60  # bytes; a record takes about 400
