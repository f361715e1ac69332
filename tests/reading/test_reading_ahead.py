"""A stream that feeds many workers is decompressed on other threads, with the same outcome."""

import gzip
import io
import random
import threading
import zlib

import pytest

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats.reading import compression

pytestmark = pytest.mark.torch  # rapidgzip is not among the quick tests' packages

TEXT = random.Random(0).randbytes(2_500_000).hex().encode()
WHOLE, STORED = gzip.compress(TEXT, 1), gzip.compress(TEXT, 0)


def _flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def _cut_between_blocks():
    packer = zlib.compressobj(1, wbits=31)
    return packer.compress(TEXT) + packer.flush(zlib.Z_FULL_FLUSH)


SOUND = {
    "one member": (WHOLE, TEXT),
    "two members": (WHOLE + STORED, 2 * TEXT),
    "padded with zeros": (WHOLE + bytes(1000) + WHOLE + bytes(9), 2 * TEXT),
    "empty": (gzip.compress(b""), b""),
}
DAMAGED = {
    "cut in half": WHOLE[: len(WHOLE) // 2],
    "cut in a stored block": STORED[:3_000_000],
    "cut between blocks": _cut_between_blocks(),
    "without its trailer": WHOLE[:-8],
    "cut in a second member": WHOLE + WHOLE[:12],
    "a wrong checksum": _flipped(WHOLE, len(WHOLE) - 6),
    "a changed byte": _flipped(STORED, 4_000_000),
    "text after it": WHOLE + b"and more" * 9,
}


@pytest.fixture(params=[2, 12], ids=["one thread", "rapidgzip"])
def opened(request, monkeypatch):
    monkeypatch.setattr(compression, "usable_cores", lambda: 4)
    return lambda data: compression.decompressed_ahead(
        io.BytesIO(data), "gzip", ReadSettings(), request.param
    )


@pytest.mark.parametrize("case", SOUND)
def test_sound_files(case, opened):
    with opened(SOUND[case][0]) as stream:
        assert stream.read() == SOUND[case][1]


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_gets_the_usual_error(case, opened):
    with pytest.raises(DataprepError) as usual:
        compression.decompressed(io.BytesIO(DAMAGED[case]), "gzip", ReadSettings()).read()
    with pytest.raises(DataprepError) as ahead, opened(DAMAGED[case]) as stream:
        stream.read()
    assert ahead.value.cause == usual.value.cause


def test_rapidgzip_reads_a_sound_file_by_itself(monkeypatch):
    monkeypatch.setattr(compression, "usable_cores", lambda: 4)
    monkeypatch.setattr(compression, "_gzip", lambda raw: (map(pytest.fail, ["it was needed"]), ()))
    with compression.decompressed_ahead(io.BytesIO(WHOLE), "gzip", ReadSettings(), 12) as stream:
        assert stream.read() == TEXT


def test_stopping_early_leaves_no_thread(opened):
    before = threading.active_count()
    with opened(WHOLE * 8) as stream:
        assert stream.read(10) == TEXT[:10]
    assert threading.active_count() == before
