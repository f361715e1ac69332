"""The only code that publishes or deletes. It holds the lock while it does."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec

from dataprep_kit.digests import digest_of
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.output.manifest import MANIFEST, STATE, File, Manifest, read_manifest
from dataprep_kit.output.workspace import FOLDERS, RECEIPTS, SCRATCH, SPILL, STAGED, Workspace

_STATE_VERSION = 1


class State(msgspec.Struct, kw_only=True):
    """Facts about this copy of the output on this machine. Losing them costs only time."""

    version: int = _STATE_VERSION
    claim: dict[str, Any] | None = None  # the options of a run that is under way
    # Every name that dataprep wrote or is about to, with its stamp and digest once written.
    owned: dict[str, tuple[str, str] | None] = {}
    request: str | None = None  # the finished run's options and input stamps
    watched: dict[str, str | None] = {}  # stamps of other files that it depended on
    notes: dict[str, str] = {}


class Output:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.workspace = Workspace(folder)
        self._store = self.workspace.store
        self._held: dict[str, str] | None = None
        self.state = self._read_state()

    @contextmanager
    def locked(self) -> Iterator[None]:
        info = self._store.info(self.folder)
        if info and info.kind != "folder":
            raise DataprepError("is a file", "Give -o a folder.", Place(self.folder))
        for name in FOLDERS:
            self._store.make_folder(self.workspace.path(name))
        with ExitStack() as stack:
            try:
                stack.enter_context(self._store.lock(self.workspace.path("lock")))
            except BlockingIOError:
                fix = "Wait for it, or write to another folder."
                cause = "another dataprep run holds its lock"
                raise DataprepError(cause, fix, Place(self.folder)) from None
            self.state = self._read_state()
            self._disown_replaced()
            self.sweep(SCRATCH)
            stack.callback(self.sweep, SCRATCH)
            yield

    def _disown_replaced(self) -> None:
        """If someone took a finished output away, other content under its names is theirs."""
        if self.state.request and not self._store.info(self._path(MANIFEST)):
            recorded = [(name, known[1]) for name, known in self.state.owned.items() if known]
            kept = [name for name, digest in recorded if self._digest(name) == digest]
            self.save_state(owned={name: self.state.owned[name] for name in kept}, request=None)

    def first_owned(self, names: Collection[str]) -> str | None:
        published = self._published() if names else {}
        return next((name for name in names if name in published), None)

    def _read_state(self) -> State:
        try:
            data = self._store.read(self.workspace.path(STATE)) or b"{}"
            state = msgspec.json.decode(data, type=State)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return State()
        inside = all(not os.path.isabs(n) and ".." not in n.split("/") for n in state.owned)
        return state if state.version == _STATE_VERSION and inside else State()

    def save_state(self, **changes: Any) -> None:
        self.state = msgspec.structs.replace(self.state, **changes)
        data = msgspec.json.encode(self.state)
        self.workspace.write(self.workspace.path(STATE), data, durable=True)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def manifest(self) -> Manifest | None:
        """The published manifest. One of ours that was damaged counts as none, and is redone."""
        try:
            return read_manifest(self.folder)
        except DataprepError as error:
            if MANIFEST in self.state.owned and error.exit_code == 1:
                return None
            raise

    def is_fresh(self, request: str) -> bool:
        """Whether this very request made the output, and nothing has been touched since."""
        state = self.state
        return (
            state.request == request
            and all(self._store.stamp(path) == stamp for path, stamp in state.watched.items())
            and all(
                known is not None and self._digest(name) == known[1]
                for name, known in state.owned.items()
            )
        )

    @property
    def has_receipts(self) -> bool:
        return any(self._store.children(self.workspace.path(RECEIPTS)))

    def refresh(self) -> None:
        """Make the manifest newer than the inputs, for `make`."""
        self._store.touch(self._path(MANIFEST))

    def _digest(self, name: str) -> str | None:
        """A published file's digest, read only if its stamp has changed."""
        info = self._store.info(self._path(name))
        if info is None or info.kind != "file":
            return None
        known = self.state.owned.get(name)
        if known is None or known[0] != info.stamp:
            known = self.state.owned[name] = (info.stamp, self._store.digest(info.path))
        return known[1]

    def _published(self) -> dict[str, str]:
        """Our files that are in place, with their present digests."""
        names = list(self.state.owned)
        if manifest := self.manifest():
            folders = {"": manifest} | {
                f"{split.name}/": inner
                for split in manifest.splits
                if not names and (inner := read_manifest(self._path(split.name)))
            }
            for prefix, inner in folders.items():
                names += [prefix + MANIFEST, *(prefix + file.name for file in inner.files())]
        return {name: digest for name in names if (digest := self._digest(name))}

    @property
    def held(self) -> dict[str, str]:
        """For each digest, a path that has this content, staged or published."""
        if self._held is None:
            self._held = {digest: self._path(name) for name, digest in self._published().items()}
            for info in self._store.children(self.workspace.path(STAGED)):
                if self._store.digest(info.path) == (digest := os.path.basename(info.path)):
                    self._held[digest] = info.path
        return self._held

    def note_staged(self, digest: str) -> None:
        self.held[digest] = self.workspace.path(STAGED, digest)

    def stage(self, name: str, chunks: Iterator[bytes]) -> File:
        with self.workspace.create(None, durable=True) as sink:
            for chunk in chunks:
                sink.write(chunk)
            sink.path = self.workspace.path(STAGED, sink.digest)
        self.note_staged(sink.digest)
        return File(name, sink.size, sink.digest)

    def publish(self, files: Mapping[str, str], manifests: Mapping[str, bytes]) -> bool:
        """Make the folder hold `files` (name: digest), then `manifests`, the outermost last.

        Returns whether anything had to change. A crash leaves the old output, the new one, or
        a folder with no manifest that the next run completes.
        """
        wanted = {**files, **{name: digest_of(data) for name, data in manifests.items()}}
        present = self._published()
        if present == wanted:
            self.refresh()
            return False
        for name in wanted:
            if name not in present and self._store.info(self._path(name)):
                cause = "is in the way, and dataprep did not write it"
                raise DataprepError(cause, "Move it, or use another -o.", Place(self._path(name)))
        self.save_state(owned=dict.fromkeys(wanted) | self.state.owned, request=None)
        self._withdraw(present, files)
        for name in wanted:
            self._store.make_folder(os.path.dirname(self._path(name)))
        self._place(files, present)
        for name, data in manifests.items():
            self.workspace.write(self._path(name), data, durable=True)
            self._store.sync_folder(os.path.dirname(self._path(name)))
        stamps = {name: self._store.stamp(self._path(name)) or "" for name in wanted}
        self.state.owned = {name: (stamps[name], digest) for name, digest in wanted.items()}
        return True

    def _withdraw(self, present: dict[str, str], files: Mapping[str, str]) -> None:
        """Take away the old manifests, then every file that is not right where it is."""
        for name in sorted((n for n in present if os.path.basename(n) == MANIFEST), key=len):
            self._store.remove(self._path(name))
            self._store.sync_folder(os.path.dirname(self._path(name)))
            del present[name]
        needed = set(files.values())
        for name, digest in list(present.items()):
            if files.get(name) == digest:
                self.held[digest] = self._path(name)
                continue
            del present[name]
            if digest in needed:
                self._store.move(self._path(name), self.workspace.path(STAGED, digest))
                self.note_staged(digest)
            else:
                self._store.remove(self._path(name))
        for folder in {os.path.dirname(name) for name in self.state.owned} - {""}:
            self._store.remove(self._path(folder))

    def _place(self, files: Mapping[str, str], present: Mapping[str, str]) -> None:
        for name, digest in files.items():
            if name in present:
                continue
            source, target = self.held[digest], self._path(name)
            if source == self.workspace.path(STAGED, digest):
                self._store.move(source, target)
                self.held[digest] = target
            else:  # two shards with the same content
                with (
                    self._store.open(source) as file,
                    self.workspace.create(target, durable=True) as sink,
                ):
                    shutil.copyfileobj(file, sink)
        for folder in {os.path.dirname(self._path(name)) for name in files}:
            self._store.sync_folder(folder)

    def discard(self, folder: str, name: str) -> None:
        """Remove one working file."""
        self._store.remove(self.workspace.path(folder, name))

    def forget_unspilled(self) -> None:
        """Drop every receipt whose spill file is gone."""
        spilled = self._store.children(self.workspace.path(SPILL))
        self.sweep(RECEIPTS, keep={os.path.basename(info.path) for info in spilled})

    def sweep(self, folder: str, keep: Collection[str] = ()) -> None:
        """Remove a working folder's files, other than those named."""
        for info in list(self._store.children(self.workspace.path(folder))):
            if os.path.basename(info.path) not in keep:
                self._store.remove(info.path)
