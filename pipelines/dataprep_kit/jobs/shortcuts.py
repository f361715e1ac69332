"""Which content each task had when it was last read, so that untouched files are not read again."""

from contextlib import suppress

import msgspec

from dataprep_kit.digests import digest_of_value
from dataprep_kit.jobs.job import Job
from dataprep_kit.output.workspace import Workspace
from dataprep_kit.reading.tasks import Task

_FILE = "shortcuts-1.jsonl"
_LINE = msgspec.json.Decoder(tuple[str, list[str]])


class Shortcuts:
    def __init__(self, workspace: Workspace, job: Job) -> None:
        self._workspace = workspace
        self._job = job
        self._path = workspace.path(_FILE)
        self._known: dict[str, list[str]] = {}
        self._used: set[str] = set()
        for line in (workspace.store.read(self._path) or b"").split():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # torn by a crash
                key, self._known[key] = _LINE.decode(line)

    def _key(self, task: Task) -> str:
        key = digest_of_value(self._job.key, task.identity)
        self._used.add(key)
        return key

    def get(self, task: Task) -> list[str] | None:
        return self._known.get(self._key(task))

    def record(self, task: Task, contents: list[str]) -> None:
        key = self._key(task)
        if self._known.get(key) != contents:
            self._known[key] = contents
            self._workspace.store.append(self._path, b"\n" + msgspec.json.encode((key, contents)))

    def compact(self) -> None:
        """Keep only what this run used."""
        used = [item for item in self._known.items() if item[0] in self._used]
        self._workspace.write(self._path, msgspec.json.Encoder().encode_lines(used), durable=False)
