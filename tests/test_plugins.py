"""A user's own stages and formats."""

import gzip
import json
import sys
import textwrap
import zipfile
from contextlib import suppress
from functools import partial

import pytest

import dataprep_kit
from dataprep_kit import open_dataset
from support import cli, documents, jsonl, manifest, parquet_table, read, refusal, snapshot, write

convert = partial(dataprep_kit.convert, workers=0)
IMPORTS = "import pyarrow as pa\nimport pyarrow.compute as pc\n"
EVEN = "def even(t):\n    return t.filter(pa.array([n % 2 == 0 for n in t['id'].to_pylist()]))"
PAIRS = """
    import io
    def read(file):
        for line in io.TextIOWrapper(file, encoding="utf-8"):
            key, text = line.rstrip().split("=")
            yield pa.table({"id": [int(key)], "text": [text]})
    def to_pairs(table):
        return "".join(f"{r['id']}={r['text']}\\n" for r in table.to_pylist()).encode()
"""


def code(source, name="mine.py"):
    """The source starts on line 3 of the file."""
    with open(name, "w") as file:
        file.write(IMPORTS + textwrap.dedent(source).lstrip("\n") + "\n")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.jsonl", jsonl({"id": n, "text": f"row {n}"} for n in range(3000)))


def test_stages_run_in_order_and_other_flags_see_their_columns(tmp_path):
    code(EVEN + "\ndef score(t):\n    return t.append_column('score', pc.multiply(t['id'], 2))")
    stages = ["mine.py:even", "mine:score"]
    done = convert("in.jsonl", "out", stage=stages, where="score < 10", columns="text,score")
    assert parquet_table(tmp_path / "out").to_pydict() == {
        "text": ["row 0", "row 2", "row 4"],
        "score": [0, 4, 8],
    }
    assert done.dropped == {"removed by --stage mine.py:even": 1500, "not matching --where": 1497}


def test_a_stage_makes_the_text_to_tokenize_or_cache(small_tokenizer, tmp_path):
    code("def body(t):\n    return pa.table({'body': pc.utf8_upper(t['text'])})")
    write(tmp_path / "upper.jsonl", jsonl(f"ROW {n}" for n in range(3000)))
    for command in (dataprep_kit.tokenize, dataprep_kit.cache):
        run = partial(command, tokenizer=small_tokenizer, workers=0, limit=50, overwrite=True)
        extra = {"max_length": 8} if command is dataprep_kit.cache else {}
        run("in.jsonl", "a", stage="mine:body", text_column="body", **extra)
        run("upper.jsonl", "b", **extra)
        ids = [[row["input_ids"].tolist() for row in open_dataset(name)] for name in "ab"]
        assert ids[0] == ids[1] and len(ids[0]) == 50
    options = {"stage": "mine:body", "text_column": "body", "variation": "{id}", "max_length": 8}
    assert "no column 'id'" in refusal(run, "in.jsonl", "a", exit_code=2, **options)


def test_a_stage_gets_cast_columns_and_may_repeat_or_reorder_rows(tmp_path):
    write(tmp_path / "in.csv", "n,text\n2,a\n0,b\n1,c\n")
    code("""
        def repeat(t):
            return t.take([i for i, n in enumerate(t['n'].to_pylist()) for _ in range(n)][::-1])
    """)
    options = {"stage": "mine:repeat", "cast": "n=int"}
    assert read("in.csv", tmp_path, **options)["text"].to_pylist() == ["a", "a", "c"]
    assert "--limit cannot" in refusal(convert, "in.csv", "o", limit=1, exit_code=2, **options)


def test_rows_keep_their_lines(tmp_path):
    code(
        EVEN + "\ndef spoil(t):\n    return t.set_column(1, 'text', pa.array([b'\\xff'] * len(t)))"
    )
    write(tmp_path / "few.jsonl", jsonl({"id": n, "text": "a"} for n in (1, 3, 4)))
    message = refusal(convert, "few.jsonl", "out", stage=["mine:even", "mine:spoil"], min_chars=1)
    assert message.startswith("few.jsonl, line 3: column 'text' is not valid UTF-8")


def test_an_edit_to_the_code_or_what_it_imports_redoes_the_work(tmp_path):
    (tmp_path / "code/parts").mkdir(parents=True)
    code("def keep(t):\n    from parts import size\n    return t[:size.N]", "code/mine.py")
    write(tmp_path / "code/parts/size.py", "from .base import N")
    run = partial(convert, "in.jsonl", "out", stage=f"{tmp_path}/code/mine.py:keep")
    for count in (3, 4):
        write(tmp_path / "code/parts/base.py", f"N = {count}")
        assert run(dry_run=True).status in ("new", "update")
        assert (run().rows, run().status) == (count, "up to date")
    code("def keep(t):\n    return t[:5]\nother = keep", "code/mine.py")
    assert run().rows == 5
    assert str(tmp_path) not in json.dumps(manifest(tmp_path / "out"))
    message = refusal(run, stage="code/mine.py:other", exit_code=2)
    assert '--stage was ["mine.py:keep"], now ["mine.py:other"]' in message


def test_an_installed_package(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    write(site / "corp/__init__.py", "from corp.text import first")
    write(site / "corp/text.py", "import corp.sizes\ndef first(t): return t[: corp.sizes.N]")
    write(site / "corp/sizes.py", "N = 2")
    monkeypatch.syspath_prepend(site)
    assert convert("in.jsonl", "out", stage="corp:first").rows == 2
    assert "corp" not in sys.modules


@pytest.mark.slow
def test_workers_run_the_code_and_write_the_same_bytes(tmp_path):
    code("print('loading')\n" + EVEN + textwrap.dedent(PAIRS))
    flags = ["--stage", "mine:even", "--format", "mine.py:to_pairs", "--shard-size", "8KB"]
    for workers in (0, 2):
        result = cli("convert", "in.jsonl", "-o", workers, *flags, "--workers", workers, "--json")
        assert json.loads(result.stdout)["rows"] == 1500 and "loading" in result.stderr
    assert snapshot(tmp_path / "0") == snapshot(tmp_path / "2")
    shards = sorted((tmp_path / "2").glob("*.pairs"))
    lines = "".join(shard.read_text() for shard in shards).splitlines()
    assert len(shards) > 1 and lines == [f"{n}=row {n}" for n in range(0, 3000, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_stage_may_start_processes_that_are_not_forked(method, workers, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    # Large enough for workers, in a folder that Python itself would not import from.
    write(tmp_path / "in.jsonl", jsonl({"text": "a" * 100_000} for _ in range(100)))
    write(tmp_path / "own/helpers.py", "def size(text):\n    return len(text)")
    source = f"""
        import multiprocessing, os
        def size(text):
            import helpers
            return helpers.size(text)
        def sizes(t):
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                found = pool.map_async(size, t["text"].to_pylist()).get(timeout=30)
            threads = os.environ.get("OMP_NUM_THREADS", "")
            return pa.table({{"size": found, "threads": [threads] * len(t)}})
    """
    code(source, "own/mine.py")
    flags = ["--stage", "own/mine.py:sizes", "--workers", workers]
    assert cli("convert", "in.jsonl", "-o", "out", *flags).returncode == 0
    expected = {"size": 100_000, "threads": "1" if workers else ""}
    assert parquet_table(tmp_path / "out").to_pylist() == [expected] * 100


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "[1 / (n - 2500) for n in t['id'].to_pylist()]; return t",
            "in.jsonl, line 2501: --stage mine:f raised ZeroDivisionError at mine.py, line 4",
        ),
        ("assert len(t) < 200; return t", "rows from here, --stage mine:f raised AssertionError"),
        ("raise SystemExit(0)", "line 1: --stage mine:f raised SystemExit"),
        ("import not_there", "No module named 'not_there'"),
        ("pass", "gave NoneType, not a pyarrow Table"),
        ("return t.select(['text'])[1:]", "'__row__' is missing or changed"),
        ("return t.set_column(2, '__row__', pc.negate(t['id']))", "is missing or changed"),
        ("return t.drop_columns('text')", "there is no column 'text', only 'id'"),
        ("return (", "mine.py, line 4: this is not valid Python"),
    ],
)
def test_faults_in_a_stage(body, words):
    code(f"def f(t):\n    {body}")
    options = {"stage": "mine:f", "min_chars": 1, "shard_size": "16KB"}
    assert words in refusal(convert, "in.jsonl", "out", exit_code=2, **options)


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("mine", "Write it like my_module:function"),
        ("mine:evne", "Did you mean 'even'?"),
        ("mine:pa", "is not a function"),
        ("gone.py:f", "gone.py: no such file"),
        ("gone.inner:f", "no Python source for 'gone.inner'"),
        (7, "--stage cannot be 7"),
    ],
)
def test_faults_in_its_name(stage, words):
    code(EVEN)
    assert words in refusal(convert, "in.jsonl", "out", stage=stage, exit_code=2)


@pytest.mark.parametrize("shard_size", ["128MB", "16KB"], ids=["grouped", "in pieces"])
@pytest.mark.slow
def test_reading_a_format(shard_size, tmp_path):
    code(PAIRS)
    lines = [f"{n}=row number {n}\n" for n in range(1000)]
    write(tmp_path / "data/a.pairs", "".join(lines[:700]))
    write(tmp_path / "data/b.pairs.gz", gzip.compress("".join(lines[700:]).encode()))
    write(tmp_path / "data/c.pairs", "")
    run = partial(convert, "data", "out", input_format="mine:read", shard_size=shard_size)
    run()
    assert parquet_table(tmp_path / "out")["id"].to_pylist() == list(range(1000))
    code(PAIRS.replace("int(key)", "-int(key)"))
    run()
    assert parquet_table(tmp_path / "out")["id"][999].as_py() == -999
    write(tmp_path / "data/a.pairs", "".join(lines[:700]) + "no sign\n")
    message = refusal(run, exit_code=2)
    assert (
        "a.pairs, row 701: --input-format mine:read raised ValueError at mine.py, line 6" in message
    )


def test_a_reader_may_seek_and_return_one_table(tmp_path):
    code("import zipfile\ndef read(f):\n    return pa.table({'n': zipfile.ZipFile(f).namelist()})")
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("inner", "")
    assert read("in.zip", tmp_path, input_format="mine:read").to_pylist() == [{"n": "inner"}]
    assert dataprep_kit.inspect("in.zip", input_format="mine:read").rows.value == 1


def test_writing_packed_tokens(small_tokenizer, tmp_path):
    code("def to_ids(t):\n    return b''.join(b'%r\\n' % r for r in t['input_ids'].to_pylist())")
    write(tmp_path / "in.jsonl", jsonl(documents(50)))
    run = partial(dataprep_kit.tokenize, tokenizer=small_tokenizer, seq_len=32, workers=0)
    run("in.jsonl", "own", format="mine:to_ids", compression="gzip")
    run("in.jsonl", "usual", format="parquet")
    lines = gzip.decompress((tmp_path / "own/part-000000.ids.gz").read_bytes()).splitlines()
    expected = parquet_table(tmp_path / "usual")["input_ids"].to_pylist()
    assert list(map(json.loads, lines)) == expected


@pytest.mark.parametrize(
    ("result", "words"), [("'a'", "gave str, not bytes"), (r"b'PK\3\4'", "gave a whole file")]
)
def test_faults_in_a_writer(result, words):
    code(f"def f(t):\n    return {result}")
    assert words in refusal(convert, "in.jsonl", "out", format="mine:f", exit_code=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flag", ["--stage=mine:even", "--format=mine:to_pairs", "--input-format=mine:one"]
)
def test_looking_at_an_output_never_runs_its_code(flag, tmp_path):
    reader = "def one(file):\n    return pa.table({'id': [1]})\n"
    code("open('ran', 'w').close()\n" + reader + EVEN + textwrap.dedent(PAIRS))
    cli("convert", "in.jsonl", "-o", "out", flag, "--workers", 0)  # so this process has no copy
    (tmp_path / "ran").unlink()
    assert dataprep_kit.verify("out", workers=0).ok
    if flag.startswith("--format"):
        assert not dataprep_kit.verify("out", deep=True, workers=0).ok
    else:
        message = refusal(dataprep_kit.verify, "out", deep=True, workers=0, exit_code=2)
        assert "runs no code unasked" in message
    for look in (dataprep_kit.inspect, open_dataset, partial(convert, output="copy")):
        with suppress(dataprep_kit.DataprepError):  # a plugin's own format cannot be read
            look("out")
    assert not (tmp_path / "ran").exists()
