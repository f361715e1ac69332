"""The commit of an output: the only code that publishes or deletes its files, under its lock."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.manifest import MANIFEST, STATE, WORKSPACE, File, Manifest
from dataprep_kit.core.units import counted
from dataprep_kit.formats.manifests import read_manifest
from dataprep_kit.outputs.inventory import FileInventory
from dataprep_kit.outputs.state import State, encode_state, present_digests, read_state
from dataprep_kit.outputs.trace.files import TraceIndex, index_name
from dataprep_kit.outputs.workspace import (
    ASSETS,
    CHECKPOINTS,
    FOLDERS,
    ROW_CACHE,
    SCRATCH,
    SHARDS,
    SPILL,
    STAGED,
    TRACE,
    Workspace,
)
from dataprep_kit.storage import file_stats_of, is_url

_LOCK = "lock"
_MOST_FOLDERS = 100  # that are searched for foreign files


class Output:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.workspace = Workspace(folder)
        self._store = self.workspace.store
        self._confirm_lock: Callable[[], None] = lambda: None
        self._manifest: list[Manifest | None] = []  # once it is read
        self._owns_listed = False  # whether `state.owned` has the names in the manifest
        self._began_publishing = False  # in this run or an earlier one

    @cached_property
    def state(self) -> State:
        return read_state(self.workspace)

    @contextmanager
    def locked(self) -> Iterator[None]:
        info = self._store.info(self.folder)
        if info and info.kind != "folder":
            raise DataprepError("is a file", "Give -o a folder.", SourceLocation(self.folder))
        new_folders = self._missing_folders()
        self._store.make_folder(self.workspace.path())
        try:
            with self._lock(), self._clean_workspace():
                yield
        except BaseException:
            with suppress(DataprepError, OSError):  # the first error says more
                for folder in (self.workspace.path(), *new_folders):
                    self._store.remove(folder.rstrip("/") + "/")  # only if it is empty
            raise

    def _missing_folders(self) -> list[str]:
        """The local output folder and its parents, innermost first, as far as they do not exist."""
        if is_url(self.folder):
            return []
        folder = Path(self.folder)
        return [str(each) for each in (folder, *folder.parents) if not os.path.lexists(each)]

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                lock = self._store.lock(self.workspace.path(_LOCK))
                self._confirm_lock = stack.enter_context(lock)
            except BlockingIOError:
                fix = "Wait for it, or write to another folder."
                cause = "another dataprep run holds its lock"
                raise DataprepError(cause, fix, SourceLocation(self.folder)) from None
            yield

    @contextmanager
    def _clean_workspace(self) -> Iterator[None]:
        """Leave no scratch files. After a first run that fails before any work, leave nothing."""
        for name in FOLDERS:
            self._store.make_folder(self.workspace.path(name))
        vars(self).pop("state", None)  # what was read without the lock may be old
        self._manifest, self._owns_listed = [], False
        self._began_publishing = bool(self.state.owned)
        self._disown_replaced()
        scratch = self.workspace.path(SCRATCH)
        self._store.clear_scratch(scratch)
        try:
            yield
        except BaseException:
            with suppress(DataprepError, OSError):  # the first error says more
                self._store.clear_scratch(scratch)
                if not self._began_publishing:
                    self._remove_unused_workspace()
            raise
        self._store.clear_scratch(scratch)

    def _remove_unused_workspace(self) -> None:
        entries = list(self._store.children(self.workspace.path()))
        folders = {os.path.basename(e.path): e.path for e in entries if e.kind == "folder"}
        need_checkpoints = (ASSETS, SPILL, ROW_CACHE)  # to be of any use
        may_hold_work = (path for name, path in folders.items() if name not in need_checkpoints)
        if any(any(self._store.children(path)) for path in may_hold_work):
            return
        self._confirm_lock()
        for name, path in folders.items():
            self.sweep(name)
            self._store.remove(path + "/")
        lock = self.workspace.path(_LOCK)
        self._store.remove_all(e.path for e in entries if e.kind == "file" and e.path != lock)
        self._store.remove(lock)

    def _disown_replaced(self) -> None:
        """If a finished output's manifest was removed, files that were changed are not ours."""
        if self.state.request and not self._store.file_stat(self._path(MANIFEST)):
            recorded = {name: known[1] for name, known in self.state.owned.items() if known}
            kept = [name for name, digest in self._digests(recorded) if digest == recorded[name]]
            self.save_state(owned={name: self.state.owned[name] for name in kept}, request=None)

    def first_owned(self, names: Collection[str]) -> str | None:
        published = self._published() if names else {}
        return next((name for name in names if name in published), None)

    def save_state(self, **changes: Any) -> None:
        self.state = msgspec.structs.replace(self.state, **changes)
        self.workspace.write(self.workspace.path(STATE), encode_state(self.state), durable=True)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def manifest(self) -> Manifest | None:
        """The published manifest. One of ours that was damaged counts as none, and is redone."""
        if not self._manifest:
            try:
                self._manifest = [read_manifest(self.folder)]
            except DataprepError as error:
                if MANIFEST not in self.state.owned or error.exit_code != 1:
                    raise
                self._manifest = [None]
        return self._manifest[0]

    def is_fresh(self, request: str) -> bool:
        """Whether this very request made the output, and nothing has been touched since."""
        state = self.state
        if state.request != request or [*file_stats_of(state.watched)] != [*state.watched.values()]:
            return False
        recorded = [known and known[1] for known in state.owned.values()]
        found = (digest for _, digest in self._digests(state.owned))
        is_whole = all(recorded) and all(now == then for now, then in zip(found, recorded))
        return is_whole and self._has_trace()

    def _has_trace(self) -> bool:
        files = {self.workspace.path(TRACE, name): each for name, each in self.state.trace.items()}
        return bool(files) and all(
            now == then or (now is not None and self._store.digest(path) == digest)
            for (path, (then, digest)), now in zip(files.items(), self._store.file_stats(files))
        )

    def add_trace(self, index: TraceIndex, manifest: bytes) -> None:
        """Call it before `publish`, so that no manifest is ever without its trace."""
        name, data = index_name(digest_of(manifest)), index.encode()
        self.workspace.write(self.workspace.path(TRACE, name), data, durable=True)
        self._store.sync_folder(self.workspace.path(TRACE))
        digests = {part.digest: part.digest for part in index.parts} | {name: digest_of(data)}
        file_stats = self._store.file_stats(self.workspace.path(TRACE, each) for each in digests)
        self.state.trace = {n: (stat or "", digests[n]) for n, stat in zip(digests, file_stats)}

    @property
    def has_checkpoints(self) -> bool:
        return any(self._store.children(self.workspace.path(CHECKPOINTS)))

    def refresh(self) -> None:
        """Make the manifest newer than the inputs, for `make`."""
        self._store.touch(self._path(MANIFEST))

    def _digests(self, names: Collection[str]) -> Iterator[tuple[str, str | None]]:
        return zip(names, present_digests(self.state, self.workspace, names))

    def _published(self) -> dict[str, str]:
        """Our files that are in place, with their present digests."""
        names = dict.fromkeys(self.state.owned)
        if not self._owns_listed:
            names.update(dict.fromkeys(self._listed_names()))
            self._manifest = []  # it is large, and seldom asked for after this
        self._owns_listed = True
        return {name: digest for name, digest in self._digests(names) if digest}

    def _listed_names(self) -> Iterator[str]:
        """The files that the manifests list. An intact state already has those of the splits."""
        if (manifest := self.manifest()) is None:
            return
        yield from (MANIFEST, *(file.name for file in manifest.files()))
        for split in () if self.state.checksum and self.state.owned else manifest.splits:
            name = f"{split.name}/{MANIFEST}"
            try:
                inner = read_manifest(self._path(split.name))
            except DataprepError:
                if name in self.state.owned:  # it is ours, and is made again
                    continue
                raise
            if inner:
                yield from (name, *(f"{split.name}/{file.name}" for file in inner.files()))

    def foreign_files(self) -> Iterator[str]:
        """The names of other files in the folder, except hidden ones and those of other outputs."""
        ours = set(self.state.owned)
        if not (ours and self.state.request):
            ours.update(self._listed_names())
        folders = [""]
        for folder in islice(folders, _MOST_FOLDERS):  # it grows meanwhile
            kinds = {}
            with suppress(OSError, DataprepError):  # such as `lost+found`, which only root may list
                children = self._store.children(self._path(folder))
                kinds = {os.path.basename(child.path): child.kind for child in children}
            if folder and folder + MANIFEST not in ours and kinds.keys() & {MANIFEST, WORKSPACE}:
                continue
            for name in (name for name in kinds if not name.startswith((".", "_"))):
                if kinds[name] == "folder":
                    folders.append(f"{folder}{name}/")
                elif folder + name not in ours:
                    yield folder + name

    @cached_property
    def held(self) -> FileInventory:
        """For each digest, a path that has this content, staged or published."""
        held = FileInventory(self.workspace)
        held.names.update((digest, name) for name, digest in self._published().items())
        held.add_staged_files()
        return held

    def note_staged(self, digest: str) -> None:
        self.held.names[digest] = None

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
        present |= self._adopt({name: wanted[name] for name in wanted if name not in present})
        self._began_publishing = True
        if present == wanted:
            self.refresh()
            return False
        self._confirm_lock()
        self._manifest = []
        self._withdraw(present, files)
        owned = self.state.owned
        owned.update((name, None) for name in wanted if name not in present)
        self.save_state(request=None)
        folders = {os.path.dirname(self._path(name)) for name in wanted}
        for folder in folders:
            self._store.make_folder(folder)
        self._place(files, present)
        for folder in folders:
            self._store.sync_folder(folder)
        self._confirm_lock()
        for name, data in manifests.items():
            self.workspace.write(self._path(name), data, durable=True)
            self._store.sync_folder(os.path.dirname(self._path(name)))
        for (name, digest), file_stat in zip(
            wanted.items(), self._store.file_stats(map(self._path, wanted))
        ):
            owned[name] = (file_stat or "", digest)
        for name in owned.keys() - wanted.keys():
            del owned[name]
        return True

    def _adopt(self, wanted: Mapping[str, str]) -> dict[str, str]:
        """Of these names, which are not known as ours, return those that hold what they should.

        They are ours after all, and the record of that was lost. Any other file is in the way.
        """
        infos = zip(wanted, self._store.infos(map(self._path, wanted)))
        found = {name: info for name, info in infos if info}
        for name, info in found.items():
            if info.kind != "file" or self._store.digest(info.path) != wanted[name]:
                fix = "Move it, or remove it if an earlier run left it, or use another -o."
                if len(found) > 1:
                    fix += f" Check the {counted(len(found) - 1, 'other file')} of such names too."
                cause = "is in the way, and dataprep has no record of writing it"
                raise DataprepError(cause, fix, SourceLocation(info.path))
        self.state.owned.update((n, (info.file_stat, wanted[n])) for n, info in found.items())
        return {name: wanted[name] for name in found}

    def _withdraw(self, present: dict[str, str], files: Mapping[str, str]) -> None:
        """Remove the old manifests, then every file that the new output lacks under that name."""
        held = self.held.names
        if present:  # so that the old files are still known as ours after a crash
            self.save_state(request=None)
        for name in sorted((n for n in present if os.path.basename(n) == MANIFEST), key=len):
            self._store.remove(self._path(name))
            self._store.sync_folder(os.path.dirname(self._path(name)))
            del present[name]
        wrong = {name: digest for name, digest in present.items() if files.get(name) != digest}
        for name in wrong:
            del present[name]
        held.update((digest, name) for name, digest in present.items())
        needed = set(files.values()).difference(present.values())
        kept = {digest: name for name, digest in wrong.items() if digest in needed}
        self._move((self._path(name), self._staged(digest)) for digest, name in kept.items())
        held.update(dict.fromkeys(kept))
        self._store.remove_all(
            self._path(n) for n, digest in wrong.items() if kept.get(digest) != n
        )
        for folder in {os.path.dirname(name) for name in self.state.owned} - {""}:
            self._store.remove(self._path(folder) + "/")

    def _place(self, files: Mapping[str, str], present: Mapping[str, str]) -> None:
        held, twins = self.held, []  # twins have the content of another shard

        def moves() -> Iterator[tuple[str, str]]:
            for name, digest in files.items():
                if name not in present and held.names[digest] is None:
                    held.names[digest] = name
                    yield self._staged(digest), self._path(name)
                elif name not in present:
                    twins.append(name)

        def duplicate(name: str) -> None:
            with (
                self._store.open(held[files[name]]) as file,
                self.workspace.create(self._path(name), durable=True) as sink,
            ):
                shutil.copyfileobj(file, sink)

        self._move(moves())
        list(self._store.each(duplicate, twins))

    def _staged(self, digest: str) -> str:
        return self.workspace.path(STAGED, digest)

    def _move(self, moves: Iterable[tuple[str, str]]) -> None:
        self._store.move_all(moves, self.workspace.path(SCRATCH))

    def discard(self, folder: str, name: str) -> None:
        """Remove one working file."""
        self._store.remove(self.workspace.path(folder, name))

    def discard_all(self, folder: str, names: Iterable[str]) -> None:
        """Remove working files, in few requests."""
        self._store.remove_all(self.workspace.path(folder, name) for name in names)

    def discard_tree(self, folder: str) -> None:
        """Remove a working folder that only a local output has, with the folders in it."""
        shutil.rmtree(self.workspace.path(folder), ignore_errors=True)

    def forget_work(self) -> None:
        """Drop every checkpoint, so that all is done again. The published output stays."""
        self.save_state(request=None)
        for folder in (CHECKPOINTS, SHARDS, SPILL, ROW_CACHE):
            self.sweep(folder)

    def forget_unspilled(self) -> None:
        """Drop every checkpoint whose spill file is gone."""
        self.sweep(CHECKPOINTS, keep=self.workspace.names_in(SPILL))

    def sweep(self, folder: str, keep: Container[str] = ()) -> None:
        """Remove a working folder's files, other than those named."""
        paths = (info.path for info in self._store.children(self.workspace.path(folder)))
        self._store.remove_all(path for path in paths if os.path.basename(path) not in keep)
