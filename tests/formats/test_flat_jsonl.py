"""Flat JSON Lines go straight to Arrow, and nothing shows that they did."""

import json
import random

import pyarrow as pa
import pytest

from dataprep_kit import convert
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.from_records import TableBuilder
from dataprep_kit.formats.base import BATCH_ROWS, RawPartition
from dataprep_kit.formats.json import flat, reader
from support import documents, jsonl, refusal, snapshot, write

GOOD = b'{"text": "a\\u00e9\\ud83d\\ude00\\n", "n": 1, "x": 0.5, "ok": true}\n'
VALUES = [
    *(b"null", b"true", b"1", b"-0", b"-0.0", b"1.0", b"1e2", b"01", b"+1", b"1.", b".5", b"0x10"),
    *(b"9007199254740993", b"9223372036854775807", b"9223372036854775808", b"1e999", b"1e-999"),
    *(b"0.1000000000000000055511151231257827", b"2.2250738585072011e-308", b"NaN", b"Inf", b"-NaN"),
    *(b'"1"', b'"2020-01-01"', b'"\\ud800"', b'"\\udc00"', b'"\xff"', b'"\xed\xa0\x80"', b'"\t"'),
    *(b'"\\u0000"', b'"\0"', b'"\\x"', b'"}\n"', b"[]", b"{}", b"tru", b"truex", b"1 2", b""),
]
LINES = [
    *(b"\n", b" \n", b"null\n", b"[]\n", b"{}\n", b"}\n", b"\xef\xbb\xbf" + GOOD, b" " + GOOD),
    *(GOOD[:-1] + end for end in (b"", b"\r\n", b"\r", b" \n", b",\n", b"}\n", b"\0}\n", b"x}\n")),
    *(GOOD.replace(b"}", end) for end in (b', "n": 2}', b', "new": 2}', b",}", b"/**/}", b"")),
    GOOD[:-1] + GOOD + GOOD.replace(b", ", b",\n", 1),
    b'{"ok": true, "x": 0.5, "n": 1, "te\\u0078t": ""}\n',
    b'{"text": "", "n": 1, "x": 0.5}\n',
    *(
        GOOD.replace(old, b": " + value, 1)
        for old in (b': "a\\u00e9\\ud83d\\ude00\\n"', b": 1", b": 0.5", b": true")
        for value in VALUES
    ),
]


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(flat, "_SIZES", range(1, 10**9))


@pytest.mark.parametrize("after", [b"", GOOD])
def test_a_table_is_the_one_that_the_records_give(after):
    settings, taken = ReadSettings(), 0
    for line in LINES:
        data = 20 * GOOD + line + after
        if (table := flat.flat_table(data, settings)) is None:
            continue
        (parsed,) = reader.JsonlReader(settings).parse(RawPartition.of(data))
        assert not parsed.rejected and len(table) == parsed.extent, line
        right = pa.table(TableBuilder({}, 10).fields(parsed.rows, (), None))
        assert table.schema == right.schema, line
        assert repr(table.to_pylist()) == repr(right.to_pylist()), line
        taken += 1
    assert taken >= 15


@pytest.mark.parametrize(
    "settings",
    [{"max_record_size": 20}, {"max_columns": 3}, {"text_column": "n"}, {"as_text": {"x": "json"}}],
)
def test_settings_that_refuse_or_change_records_are_heeded(settings):
    assert flat.flat_table(GOOD, ReadSettings()) is not None
    assert flat.flat_table(GOOD, ReadSettings(**settings)) is None


def _rows(texts):
    rng = random.Random(0)
    return [{"text": t, "n": n, "x": rng.random(), "ok": n % 3 == 0} for n, t in enumerate(texts)]


@pytest.mark.parametrize(
    "options",
    [
        *({"format": name} for name in ("parquet", "arrow", "jsonl", "csv", "mds", "webdataset")),
        {"format": "arrow", "shard_size": "5MB", "where": "n > 5"},
        {"columns": "text,lang", "file_column": "file", "line_column": "line"},
        {"shuffle": True, "dedup": True},
        {"format": "arrow", "rows": BATCH_ROWS + 11},
    ],
    ids=str,
)
def test_the_output_has_the_same_bytes(tmp_path, monkeypatch, options):
    options = dict(options)
    texts = ["é"] * options.pop("rows") if "rows" in options else documents(3000, words=1000)
    write(tmp_path / "in" / "lang=en" / "a.jsonl", jsonl(_rows(texts)))
    tables = []

    def noting(*given):
        tables.append(flat.flat_table(*given))
        return tables[-1]

    monkeypatch.setattr(reader, "flat_table", noting)
    convert(tmp_path / "in", tmp_path / "flat", workers=0, **options)
    assert tables and None not in tables
    monkeypatch.setattr(reader, "flat_table", lambda *given: None)
    convert(tmp_path / "in", tmp_path / "records", workers=0, **options)
    assert snapshot(tmp_path / "flat") == snapshot(tmp_path / "records")


def test_a_later_fault_has_its_line(tmp_path):
    rows = [*_rows(documents(5000)), {"text": "not a number", "n": 0, "x": 0.5, "ok": True}]
    rows = [row | {"text": str(row["n"])} for row in rows[:-1]] + rows[-1:]
    source = write(
        tmp_path / "a.jsonl", "".join(json.dumps(r | {"p": "p" * 400}) + "\n" for r in rows)
    )
    assert "5001" in refusal(convert, source, tmp_path / "out", cast="text=int", workers=0)


@pytest.mark.parametrize("later", [b'{"x": 1, "y": 2}\n', b'{"y": 2, "x": 0.5}\n'])
def test_a_batch_that_would_get_another_schema_is_left_to_the_records(later):
    first = b'{"x": 0.5, "y": 2}\n' * BATCH_ROWS
    assert flat.flat_table(first * 2, ReadSettings()) is not None
    assert flat.flat_table(first + later, ReadSettings()) is None
