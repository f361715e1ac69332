"""A stream has the same partitions whether one worker reads it or the driver deals it out."""

import gzip
import pickle
import random

import pytest

from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats.base import Unjoined
from dataprep_kit.formats.reading import compression
from dataprep_kit.formats.reading.sources import find_inputs
from dataprep_kit.formats.reading.tasks import Task, partitions
from support import jsonl, write


def whole_lines(data, size):
    """Each partition is `size` bytes, and the rest of the line that they end in."""
    while data:
        end = data.find(b"\n", size - 1) + 1 or len(data)
        yield data[:end]
        data = data[end:]


@pytest.mark.parametrize("line_column", [None, "line"])
@pytest.mark.parametrize("longest", [100_000_000, 30_000], ids=["", "oversized records"])
def test_the_same_partitions(longest, line_column, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "CHUNK", 20_000)
    lengths = random.Random(0).choices([1, 100, 3000, 70_000], [30, 30, 30, 1], k=2000)
    data = jsonl("x" * length for length in lengths).rstrip()
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(data, 1))
    task = Task(tuple(find_inputs([str(path)], None).sources), path.stat().st_size)
    settings = ReadSettings(
        partition_size=150_000, max_record_size=longest, line_column=line_column
    )
    alone = list(partitions(task, settings))
    dealt = [pickle.loads(pickle.dumps(each)) for each in partitions(task, settings, workers=2)]
    assert any(isinstance(each.unjoined, Unjoined) for each in dealt)
    assert [(p.raw, p.digests, p.lines_before) for p in dealt] == [
        (p.raw, p.digests, p.lines_before) for p in alone
    ]
    if longest > len(data):
        assert [each.raw.data for each in alone] == list(whole_lines(data, 150_000))
