"""Files of many members are decompressed on several threads, with the same outcome."""

import gzip
import io
import random
import struct
import threading
import zlib

import pytest

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats.reading import compression, parallel_members

zstd = compression.zstd_module()
TEXT = random.Random(0).randbytes(500_000).hex().encode()
PARTS = [TEXT[start : start + 20_000] for start in range(0, len(TEXT), 20_000)]


def frame(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


def block(data, more=0):
    body = zlib.compress(data, 1, wbits=-15)
    header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
    size, trailer = len(body) + 25 + more, struct.pack("<II", zlib.crc32(data), len(data))
    return header + struct.pack("<H", size) + body + trailer


def skippable(content, magic=b"\x50\x2a\x4d\x18"):
    return magic + struct.pack("<I", len(content)) + content


def with_dictionary():
    trained = zstd.train_dict([TEXT[at : at + 500] for at in range(0, 100_000, 500)], 4000)
    frames = b"".join(zstd.compress(part, zstd_dict=trained) for part in PARTS)
    return skippable(trained.dict_content, b"\x5d\x2a\x4d\x18") + frames


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


FRAMES, BLOCKS = b"".join(map(frame, PARTS)), b"".join(map(block, [*PARTS, b""]))
SOUND = {
    "frames": (FRAMES, TEXT),
    "pzstd": (b"".join(skippable(bytes(4)) + frame(part) for part in PARTS), TEXT),
    "a dictionary": (with_dictionary(), TEXT),
    "padded frames": (FRAMES + bytes(99) + FRAMES + bytes(9), 2 * TEXT),
    "a large frame": (FRAMES + frame(TEXT) + FRAMES, 3 * TEXT),
    "a frame that expands a lot": (FRAMES + frame(bytes(500_000)), TEXT + bytes(500_000)),
    "blocks": (BLOCKS, TEXT),
    "padded blocks": (BLOCKS + bytes(99) + BLOCKS + bytes(9), 2 * TEXT),
    "blocks and plain gzip": (BLOCKS + gzip.compress(TEXT, 1), 2 * TEXT),
    "a block of another size": (BLOCKS + block(b"a", more=3) + BLOCKS, TEXT + b"a" + TEXT),
}
DAMAGED = {
    f"{kind}, {how}": damaged
    for kind, data in {"frames": FRAMES, "blocks": BLOCKS}.items()
    for how, damaged in {
        "cut in half": data[: len(data) // 2],
        "cut at the end": data[:-2],
        "a changed byte": flipped(data, len(data) // 2),
        "text after them": data + b"and more" * 9,
    }.items()
}


@pytest.fixture(autouse=True)
def _small_runs(monkeypatch):
    monkeypatch.setattr(compression, "usable_cores", lambda: 4)
    monkeypatch.setattr(parallel_members, "CHUNK", 25_000)
    monkeypatch.setattr(parallel_members, "_LARGEST_MEMBER", 100_000)
    monkeypatch.setattr(parallel_members, "_MOST_DECODED", 200_000)


def ahead(data):
    codec = compression.codec_of(data)
    return compression.decompressed_ahead(io.BytesIO(data), codec, ReadSettings(), 12)


@pytest.mark.parametrize("case", SOUND)
def test_sound_files(case, monkeypatch):
    whole, sizes = parallel_members._whole, []

    def watched(*arguments):
        size, chunks = whole(*arguments)
        sizes.append(sum(map(len, chunks or ())))
        return size, chunks

    monkeypatch.setattr(parallel_members, "_whole", watched)
    with ahead(SOUND[case][0]) as stream:
        assert stream.read() == SOUND[case][1]
    assert sum(sizes) > 0.9 * len(TEXT) and max(sizes) <= 200_000


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_gets_the_usual_error(case):
    data = DAMAGED[case]
    with pytest.raises(DataprepError) as usual:
        compression.decompressed(
            io.BytesIO(data), compression.codec_of(data), ReadSettings()
        ).read()
    with pytest.raises(DataprepError) as threaded, ahead(data) as stream:
        stream.read()
    assert threaded.value.cause == usual.value.cause


def test_stopping_early_leaves_no_thread():
    before = threading.active_count()
    with ahead(FRAMES * 20) as stream:
        assert stream.read(10) == TEXT[:10]
    assert threading.active_count() == before


@pytest.mark.parametrize("workers", [2, 12])
def test_the_limit_on_expansion_is_for_the_whole_file_with_any_workers(workers):
    def size(data):
        settings = ReadSettings(max_expansion=5, max_record_size=1000)
        with compression.decompressed_ahead(io.BytesIO(data), "zstd", settings, workers) as stream:
            return len(stream.read())

    zeros, noise = frame(bytes(100_000)) * 80, frame(random.Random(0).randbytes(50_000)) * 60
    assert size(zeros + noise) == 11_000_000
    with pytest.raises(DataprepError, match="expands more than 5 times"):
        size(zeros * 2 + noise)
