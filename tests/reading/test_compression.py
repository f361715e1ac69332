import bz2
import gzip
import lzma
import random
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dataprep_kit import DataprepError
from dataprep_kit.formats.reading.compression import zstd_module
from support import documents, jsonl, read, refusal, write

zstd = zstd_module()
CODECS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}
TEXTS = documents(300)
every_codec = pytest.mark.parametrize("codec", CODECS)


def members(codec):
    data = jsonl(TEXTS)
    return [CODECS[codec](part) for part in (data[:5000], b"", data[5000:])]


@every_codec
@pytest.mark.parametrize("name", ["in.jsonl.{}", "IN.JSONL.{}", "in.jsonl", "in.json.gz", "in"])
@pytest.mark.slow
def test_several_members_under_any_name(codec, name, tmp_path):
    source = write(tmp_path / name.format(codec.upper()), b"".join(members(codec)))
    assert read(source, tmp_path, shard_size="20KB")["text"].to_pylist() == TEXTS


def test_gzip_without_the_accelerator(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "isal", None)
    data = b"".join(members("gz"))
    assert read(write(tmp_path / "a.gz", data), tmp_path)["text"].to_pylist() == TEXTS
    assert "cut short" in refusal(read, write(tmp_path / "b.gz", data[:-9]), tmp_path)


def test_zstd_with_a_long_window(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    data = packer.compress(jsonl(TEXTS)) + packer.flush()
    with pytest.raises(zstd.ZstdError, match="memory"):
        zstd.decompress(data)
    assert read(write(tmp_path / "in.zst", data), tmp_path)["text"].to_pylist() == TEXTS


def test_plain_data_named_as_compressed_and_compressed_parquet(tmp_path):
    assert len(read(write(tmp_path / "in.jsonl.gz", jsonl(TEXTS)), tmp_path)) == len(TEXTS)
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "plain")
    packed = write(tmp_path / "in.parquet.gz", gzip.compress((tmp_path / "plain").read_bytes()))
    assert read(packed, tmp_path)["text"].to_pylist() == TEXTS


@pytest.mark.slow
@every_codec
@pytest.mark.parametrize("workers", [0, 2])
def test_a_file_cut_short_is_an_error_even_when_skipping(codec, workers, tmp_path):
    data = b"".join(members(codec))
    for length in (1, 12, len(data) // 2, len(data) - 1)[workers:]:
        source = write(tmp_path / f"in.jsonl.{codec}", data[:length])
        options = {"on_error": "skip", "shard_size": "16KB", "workers": workers}
        message = refusal(read, source, tmp_path, **options)
        assert f"in.jsonl.{codec}: " in message and "cut short" in message


@every_codec
def test_a_damaged_later_member_is_never_a_shorter_dataset(codec, tmp_path):
    first, second = CODECS[codec](jsonl(TEXTS[:9])), CODECS[codec](jsonl(TEXTS[9:20]))
    rng = random.Random(0)
    for position in [0, 1, *rng.sample(range(len(second)), 15)]:
        damaged = bytearray(second)
        damaged[position] ^= 0x55
        try:
            table = read(write(tmp_path / "in.jsonl", first + damaged), tmp_path)
        except DataprepError as error:
            assert error.exit_code == 1
        else:
            assert len(table) == 20


@pytest.mark.slow
def test_a_bomb_is_refused_until_the_limit_is_raised(tmp_path):
    source = write(tmp_path / "in.jsonl.zst", zstd.compress(jsonl(["a"]) + b"\n" * 30_000_000))
    assert "--max-expansion" in refusal(read, source, tmp_path, max_record_size="1MB")
    assert len(read(source, tmp_path, max_record_size="1MB", max_expansion=100_000)) == 1
