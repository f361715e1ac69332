import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

import dataprep_kit
from dataprep_kit.commands import COMMANDS
from support import DATAPREP, cli, documents, jsonl, write


@pytest.fixture
def tokenize(small_tokenizer, tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl([*documents(20), ""]))
    return ["tokenize", source, "-o", tmp_path / "out", "--tokenizer", small_tokenizer]


def imported(*arguments):
    """The modules that the driver and its workers import."""
    result = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_help_and_the_function_describe_a_command_alike(command):
    assert command.summary == command.function.__doc__.partition("\n")[0]


def test_heavy_libraries_load_only_where_they_are_used(tokenize):
    first = imported(*tokenize)
    assert {"pyarrow", "tokenizers"} <= first
    assert not first & {"torch", "transformers", "pandas.core", "datasets", "fsspec"}
    heavy = {"pyarrow", "numpy", "tokenizers", "huggingface_hub", "fsspec"}
    assert not imported(*tokenize) & heavy
    assert not imported("--help") & {*heavy, "dataprep_kit.pipeline"}


@pytest.mark.slow
def test_the_library_never_imports_the_command_line_or_prints(tokenize, tmp_path):
    script = (
        "import sys, dataprep_kit; dataprep_kit.convert(*sys.argv[1:]);"
        "assert not {'dataprep_cli', 'typer', 'rich'} & set(sys.modules)"
    )
    # Workers must not import from the working folder when their driver does not.
    write(tmp_path / "elsewhere/tokenize.py", "raise SystemExit('shadowed')")
    command = [sys.executable, "-P", "-c", script, tokenize[1], tmp_path / "table"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path / "elsewhere")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
def test_summary_json_and_quiet(tokenize):
    assert "would write" in cli(*tokenize, "--dry-run").stdout
    result = cli(*tokenize)
    assert result.stderr == ""
    assert "20 rows" in result.stdout and "1 row: null or empty text" in result.stdout
    assert "reference (the input is too small" in result.stdout
    summary = json.loads(cli(*tokenize, "--json").stdout)
    assert (summary["status"], summary["rows"], summary["engine"]) == (
        "up to date",
        20,
        "reference",
    )
    result = cli(*tokenize, "--quiet")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
def test_progress_on_a_terminal_and_in_python(tokenize, tmp_path, capsys):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([DATAPREP, *map(str, tokenize)], stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "tokenize" in shown and "kB" in shown and "0:00:00" in shown
    dataprep_kit.convert(tokenize[1], tmp_path / "table", workers=0, progress=True)
    assert "convert: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "code", "words"),
    [
        (["--shard-size", "big"], 2, "--shard-size big is not a size"),
        (["--workers", "-1"], 2, "--workers cannot be -1"),
        (["--format", "xlsx"], 2, "xlsx"),
        (["--columns", "text"], 2, "holds only ids"),
        (["--compression", "zstd"], 2, "cannot have --compression zstd"),
        (["--tokenizer", "./nowhere"], 2, "no such tokenizer"),
        (["-o", "/dev/null/out"], 2, "Not a directory"),
        (["-o", "http://user:secret@127.0.0.1/out"], 2, "http://127.0.0.1/out: outputs cannot"),
        (["--text-column", "body"], 1, "the columns are 'text'"),
    ],
)
@pytest.mark.slow
def test_errors_and_exit_codes(extra, code, words, tokenize):
    result = cli(*tokenize, *extra)
    assert (result.returncode, result.stdout) == (code, "")
    assert words in result.stderr


@pytest.mark.slow
def test_an_error_as_json_and_users_text_as_text(tmp_path):
    source = write(tmp_path / "\x1b[2J[red]\n::error::.jsonl", jsonl(["a"]) + b"{\n")
    result = cli("convert", source, "-o", tmp_path / "out", "--json")
    assert "\\x1b[2J[red]\\n::error::.jsonl, line 2" in result.stderr
    assert result.stderr.count("\n") == 1
    error = json.loads(result.stdout)
    assert (error["file"], error["line"], error["exit_code"]) == (str(source), 2, 1)


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_quietly(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(documents(3000)))
    command = f"{shlex.join([DATAPREP, 'convert', str(source), '-o', '-'])} | head -c 9"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
    assert (result.stdout, result.stderr) == ('{"text":"', "")
    assert os.listdir(tmp_path) == ["in.jsonl"]


def test_help_has_examples_and_the_shell_completes_flags():
    assert "dataprep tokenize corpus.jsonl" in cli("tokenize", "--help").stdout
    words = {"COMP_WORDS": "dataprep tokenize --tok", "COMP_CWORD": "2"}
    result = cli(env=os.environ | words | {"_DATAPREP_COMPLETE": "complete_bash"})
    assert result.stdout.split() == ["--tokenizer"]


@pytest.mark.parametrize("name", ["/dev/stdin", "/dev/fd/0", "link.jsonl"])
def test_a_file_behind_a_descriptor_is_read_whole(name, tmp_path):
    (tmp_path / "link.jsonl").symlink_to("/dev/stdin")
    other = write(tmp_path / "a.jsonl", jsonl(documents(5)))
    with write(tmp_path / "b.jsonl", jsonl(documents(20, seed=1))).open() as stdin:
        arguments = ("convert", other, tmp_path / name, "-o", tmp_path / "out", "--workers", 2)
        result = cli(*arguments, "--json", stdin=stdin)
    assert json.loads(result.stdout)["rows"] == 25, result.stderr
