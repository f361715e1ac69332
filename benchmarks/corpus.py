"""Build the benchmark corpus: real prose, code and non-Latin text from Debian 12's packages.

usage: python benchmarks/corpus.py [DIR]        (default: build/bench)

Writes DIR/corpus.jsonl    whole documents: {"id", "source", "text"}
       DIR/passages.jsonl  20,000 paragraphs of mixed length, for embedding
No document repeats, so a tokenizer's word cache gets no more help than real data gives it.
"""

import gzip
import html
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.bench import BUILD, log
from harness.measure import BenchError

PACKAGES = [
    "linux-doc-6.1",
    "python3.11-doc",
    "perl-doc",
    "debian-handbook",
    "dict-gcide",
    "dict-wn",
    "dict-foldoc",
    "manpages-de",
    "manpages-ja",
    "manpages-ru",
    "manpages-zh",
    "golang-1.19-src",
]
FILES = {
    "linux": "usr/share/doc/linux-doc-6.1/html/_sources/**/*.txt",
    "python": "usr/share/doc/python3.11/html/_sources/**/*.txt",
    "perl": "usr/share/perl/*/pod/*.pod",
    "handbook": "usr/share/doc/debian-handbook/html/*/*.html",
    "man": "usr/share/man/*/man*/*.gz",
    "go": "usr/share/go-1.19/src/**/*.go",
    "dict": "usr/share/dictd/*.dict.dz",
}
OTHER_CORPUS = (
    "Run benchmarks/corpus.py on Debian 12 and copy build/bench/ here, or pass --corpus FILE: "
    'any JSONL with a "text" field.'
)


def read(path: Path) -> str:
    data = path.read_bytes()
    if path.suffix in (".gz", ".dz"):
        data = gzip.decompress(data)
    text = data.decode("utf-8", "ignore")
    if path.suffix == ".html":
        text = html.unescape(re.sub(r"<[^>]+>", "", text.replace("</div>", "\n")))
        text = re.sub(r"\n\s*\n\s*", "\n\n", text)
    return text


def documents(root: Path, rng: random.Random) -> Iterator[tuple[str, str]]:
    for source, pattern in FILES.items():
        for path in sorted(root.glob(pattern)):
            if path.is_symlink() or not path.is_file():
                continue
            text, start = read(path), 0
            while start < len(text):  # cut long files into web-page-sized documents
                end = text.find("\n", start + int(rng.lognormvariate(7.8, 1.0))) + 1 or len(text)
                yield source, text[start:end]
                start = end


def write(path: Path, rows: list[tuple[str, str]]) -> None:
    unfinished = path.with_suffix(".partial")
    with unfinished.open("w", encoding="utf-8") as out:
        for number, (source, text) in enumerate(rows):
            row = {"id": f"{source}-{number}", "source": source, "text": text}
            out.write(json.dumps(row, ensure_ascii=False) + "\n")
    unfinished.replace(path)
    log(f"{path}: {len(rows):,} rows, {path.stat().st_size / 1e6:.0f} MB")


def download(packages: list[str], folder: Path) -> None:
    """Needs no root: if the system's package lists will not do, it fetches a private copy."""
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise BenchError(
            "The corpus is built from Debian's packages, and this machine has no apt-get or dpkg. "
            + OTHER_CORPUS
        )

    def apt(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = ["apt-get", "-qq", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    if apt("download", *packages).returncode == 0:
        return
    log("The system's package lists are missing or stale; fetching a private copy")
    (folder / "lists/partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"]
    update = apt(*private, "update")
    retry = apt(*private, "download", *packages)
    if retry.returncode:
        raise BenchError(
            f"{update.stderr}{retry.stderr}apt-get could not download the corpus's packages, "
            f"which are Debian 12's. {OTHER_CORPUS}"
        )


def build(out: Path = BUILD) -> Path:
    """The path of corpus.jsonl, which is built only once."""
    if (out / "corpus.jsonl").exists() and (out / "passages.jsonl").exists():
        return out / "corpus.jsonl"
    log("Building the corpus from Debian's packages")
    out.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as work:
        download(PACKAGES, Path(work))
        for deb in sorted(Path(work).glob("*.deb")):
            subprocess.run(["dpkg", "-x", deb, Path(work, "root")], check=True)
        docs = [d for d in dict.fromkeys(documents(Path(work, "root"), rng)) if d[1].strip()]
    rng.shuffle(docs)
    write(out / "corpus.jsonl", docs)
    prose = (d for d in docs if d[0] in ("linux", "python", "perl"))
    paragraphs = ((s, " ".join(p.split())) for s, text in prose for p in text.split("\n\n"))
    passages = [p for p in dict.fromkeys(paragraphs) if len(p[1]) >= 60]
    write(out / "passages.jsonl", rng.sample(passages, 20_000))
    return out / "corpus.jsonl"


if __name__ == "__main__":
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    try:
        print(build(*map(Path, sys.argv[1:])))
    except BenchError as error:
        sys.exit(str(error))
