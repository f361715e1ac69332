import json
import os
import shutil

import pytest

import dataprep_kit
from support import cli, documents, jsonl, manifest, write


@pytest.fixture
def out(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(documents(300)))
    options = {"shard_size": "20KB", "split": "train=0.8,val=0.2", "workers": 0}
    dataprep_kit.convert(source, tmp_path / "out", **options)
    return tmp_path / "out"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def miscount(path):
    edited = manifest(path.parent)
    edited["counts"]["rows"] += 1
    path.write_text(json.dumps(edited))


SHARD = "train/part-000000.parquet"


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (SHARD, flip_a_bit, "its checksum differs"),
        (SHARD, lambda path: os.truncate(path, 100), "has 100 bytes, not"),
        (SHARD, os.remove, "is missing"),
        ("val/part-000009.parquet", lambda path: path.write_text("x"), "not in the manifest"),
        ("_manifest.json", os.remove, "its run did not finish"),
        ("_manifest.json", lambda path: os.truncate(path, 100), "is not a dataprep manifest"),
        ("_manifest.json", miscount, "totals are not the sums"),
        ("val/_manifest.json", miscount, "is not the manifest that this split was written with"),
        ("val/_manifest.json", lambda path: shutil.rmtree(path.parent), "is missing"),
    ],
)
def test_damage_is_named(name, damage, cause, out):
    assert dataprep_kit.verify(out).ok
    damage(out / name)
    problem = dataprep_kit.verify(out).problems[0]
    assert problem.file == str(out / name)
    assert cause in problem.cause


def test_exit_codes_and_json(out):
    write(out / "README.md", "notes do no harm")
    result = cli("verify", out, out / "val" / "_manifest.json", "--json")
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (0, True)
    flip_a_bit(out / SHARD)
    result = cli("verify", out, "--quiet")
    assert (result.returncode, result.stdout) == (1, "")
    assert SHARD in result.stderr
    assert cli("verify", out / "nowhere").returncode == 2


def test_a_newer_format_is_not_guessed_at(out):
    write(out / "_manifest.json", json.dumps(manifest(out) | {"dataprep_format_version": 99}))
    result = cli("verify", out)
    assert result.returncode == 2
    assert "from a newer dataprep" in result.stderr
