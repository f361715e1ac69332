"""Every `sh`, `python` and `make` block of the manual runs, a page at a time."""

import gzip
import os
import re
import shutil
import subprocess
import sys

import pytest

import dataprep_kit
from support import DATAPREP, ROOT, documents, jsonl, write
from support.media_files import photo_folder, recorded, tone

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|make)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable], "make": ["make", "-f"]}


def lay_out_the_files_that_pages_name(folder):
    rows = [
        {
            "id": n,
            "lang": ["en", "de", "ja"][n % 3],
            "meta": {"body": t, "score": n % 4 / 4},
            "text": t,
        }
        for n, t in enumerate(documents(200))
    ]
    write(folder / "corpus.jsonl", jsonl(rows))
    write(folder / "corpus/0.jsonl", jsonl(rows))
    write(folder / "crawl/0.jsonl.gz", gzip.compress(jsonl(rows)))
    write(folder / "books/one.txt", "First paragraph.\n\nSecond paragraph.\n")
    write(folder / "reviews.csv", "stars,text\n5,Good\n2,Poor\n")
    turns = (
        [{"role": "user", "content": t}, {"role": "assistant", "content": t}] for t in documents(20)
    )
    write(folder / "chats.jsonl", jsonl({"messages": messages} for messages in turns))
    photo_folder(folder / "photos")
    write(folder / "clips/0.wav", recorded(tone()))
    shutil.copytree(ROOT / "examples", folder / "examples")


@pytest.mark.network
@pytest.mark.torch
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    lay_out_the_files_that_pages_name(tmp_path)
    path = os.path.dirname(DATAPREP) + os.pathsep + os.environ["PATH"]
    for language, code in BLOCK.findall(page.read_text()):
        command = [*RUNNERS[language], write(tmp_path / "example", code)]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_lists_a_shared_flag_once_for_each_command():
    shared = (ROOT / "docs/reference.md").read_text().split("## Shared flags")[1]
    listed = [
        (command, flag)
        for commands, table in re.findall(r"^In (.*):\n\n((?:\|.*\n)+)", shared, re.MULTILINE)
        for command in commands.split(", ")
        for flag in re.findall(r"^\| `(--[\w-]+)", table, re.MULTILINE)
    ]
    assert listed and len(listed) == len(set(listed))


def test_the_python_page_names_the_whole_api():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in dataprep_kit.__all__ if f"`{name}`" not in page] == []
