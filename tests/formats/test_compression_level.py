"""--compression-level changes the size of the shards, and nothing that is read from them."""

import pytest

import dataprep_kit
from support import documents, jsonl, refusal, write

# The level that each has without the flag.
USUAL = [
    ("parquet", "zstd", 1),
    ("parquet", "gzip", 9),
    ("arrow", "zstd", 1),
    ("jsonl", "zstd", 3),
    ("csv", "gzip", 6),
]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", jsonl(documents(300)))


@pytest.mark.parametrize(("format", "compression", "usual"), USUAL)
def test_levels(format, compression, usual, source, tmp_path):
    def shard(level):
        folder, options = tmp_path / str(level), {"format": format, "compression": compression}
        dataprep_kit.convert(source, folder, compression_level=level, workers=0, **options)
        (path,) = folder.glob("part-*")
        return path.read_bytes()

    assert len(shard(9)) < len(shard(1))
    assert shard(None) == shard(usual)
    assert dataprep_kit.verify(tmp_path / "9", deep=True, workers=0).ok


@pytest.mark.parametrize(
    ("compression", "level", "words"),
    [("snappy", 3, "has no levels"), ("gzip", 10, "from 1 to 9"), ("zstd", 0, "has no level 0")],
)
def test_a_level_that_the_codec_lacks_is_refused(compression, level, words, source, tmp_path):
    options = {"compression": compression, "compression_level": level, "exit_code": 2}
    assert words in refusal(dataprep_kit.convert, source, tmp_path / "out", **options)
