"""Which files a folder or a glob stands for, and which of those in it are not its data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data
from dataprep_kit.core.manifest import CARD, DROPPED_FOLDER, MANIFEST, WORKSPACE, Manifest
from dataprep_kit.core.units import listed
from dataprep_kit.core.urls import without_secrets
from dataprep_kit.formats import FORMATS, extension_of, format_by_name
from dataprep_kit.formats.manifests import began_publishing, manifest_in, read_manifest, shard_paths
from dataprep_kit.formats.reading import input_warnings, sidecars
from dataprep_kit.formats.reading.hive import FolderColumns, folder_columns_of
from dataprep_kit.storage import FileInfo, is_url, store_for
from dataprep_kit.storage.interface import MISSING
from dataprep_kit.storage.local import is_descriptor

if TYPE_CHECKING:
    from dataprep_kit.core.read_settings import ReadSettings
    from dataprep_kit.formats.media.listing import Listing

STDIN = "-"
_NUMBERS = re.compile(r"(\d+)")
# Only beside such a name is a manifest looked for, since that costs a request on a remote store.
_SHARD_NAME = re.compile(r"\d{5}[^/]*\Z")
# Beside data, but not worth a warning: checksums, signatures and other tools' settings.
_MINOR_EXTENSIONS = re.compile(r"\.(md5|sha\d*(sum)?|xxh\d*|b[23]|sig|asc|dvc|cff)")
# Tables whose log says which of their files are current.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "version-hint.text": "Iceberg"}


def number_order(path: str) -> str:
    """A sort key that puts part-2 before part-10. As one string, it is small and quick to sort."""
    folder, slash, name = path.rpartition("/")
    # No name has a NUL, and it sorts first, so each part is compared before the next.
    own = f"{_NUMBERS.sub(_by_length, name)}\0\0{name}\0"
    return _folder_order(folder) + own if slash else own


_folder_order = lru_cache(maxsize=256)(number_order)


def _by_length(number: re.Match[str]) -> str:
    digits = str(int(number[0]))
    return f"\0{chr(len(digits))}{digits}"


def companion_of(path: str, extension: str) -> str:
    """The second file of a format that has two, such as Megatron's `.idx`."""
    return path.rpartition(".")[0] + extension


class Finder:
    """Expands the INPUT arguments one by one, and notes what it passes over."""

    def __init__(self, output: str | None, read_any: bool) -> None:
        self._output = output and store_for(output).canonical(output)
        self._read_any = read_any
        self._visited: set[str] = set()
        self._real_folders: dict[str, str] = {}
        self._members: set[str] = set()  # files that a dataset's own listing names
        self._named: list[FileInfo] = []  # by an argument, or by a glob with an extension
        self._unread: list[str] = []  # those of `ignored` that may be data
        self._metadata: list[str] = []
        self._nested_outputs: list[str] = []
        self._saved_datasets: list[str] = []  # other tools' folders, within the present argument
        self._globbed: dict[str, Manifest] = {}  # outputs whose files a glob matched, by folder
        self._notes: list[str] = []
        self.ignored: list[str] = []
        self.in_output: list[str] = []
        self.outputs: dict[str, Manifest] = {}
        self.folder_columns: dict[str, FolderColumns] = {}
        self.listings: dict[str, Listing] = {}  # of media files, by path
        self.bases: list[str] = []  # the folders that were given, and those that globs start in

    def expand(self, argument: str) -> Iterator[tuple[str, FileInfo]]:
        """The argument's files, each with a name that is the same however it was reached."""
        if argument == STDIN:
            yield STDIN, FileInfo(STDIN, 0, "", "pipe")
            return
        store = store_for(argument)
        info = store.info(argument)
        base = argument if info else os.path.dirname(re.split(r"[*?\[]", argument)[0])
        output = f"{self._output}/"
        # What merely turns up in the output folder is not input. What is asked for there is.
        asked_for = f"{store.canonical(base or '.')}/".startswith(output)
        if info and info.kind != "folder":
            if is_descriptor(argument):  # even if it is a file, workers cannot open it
                info = FileInfo(argument, 0, "", "pipe")
            files, asked_for = [info], True
            self._named.append(info)
        elif info:
            if store.canonical(argument) == self._output:
                fix = "Write to another folder; one inside it will do."
                raise DataprepError(
                    "is both an input and the output", fix, SourceLocation(argument)
                )
            self.bases.append(base)
            files = self._data_among(list(self._folder(argument)))
            self._notes += input_warnings.several_splits(argument, files)
        else:
            self.bases.append(base)
            files = self._glob(argument, base, asked_for)
        for file in files:
            if "=" in file.path:
                self.folder_columns.setdefault(
                    file.path, folder_columns_of(file.path.removeprefix(base))
                )
            # Two links to one file are two inputs; two spellings of one path are one.
            identity = self._identity(file.path)
            if not identity.startswith(output):
                yield identity, file
            elif asked_for:
                self.in_output.append(identity.removeprefix(output))
                yield identity, file

    def _identity(self, path: str) -> str:
        start = path.rfind("/") + 1
        if (folder := self._real_folders.get(path[:start])) is None:
            folder = store_for(path).canonical(os.path.dirname(path) or ".")
            self._real_folders[path[:start]] = folder
        return f"{folder}/{path[start:]}"

    def warnings(self, files: list[FileInfo]) -> list[str]:
        """What to say once all arguments have given `files`. One may name what another skips."""
        read = {file.path for file in files} | {f"{path.rstrip('/')}/" for path in self.outputs}
        read |= {f"{base.rstrip('/')}/" for base in self.bases}

        def unread(paths: list[str]) -> list[str]:
            return [path for path in dict.fromkeys(paths) if path not in read]

        self.ignored = [without_secrets(path) for path in unread(self.ignored)]
        return [
            *self._notes,
            *input_warnings.unread_outputs(unread(self._nested_outputs)),
            *input_warnings.unread_metadata(unread(self._metadata)),
            *input_warnings.unread_files(unread(self._unread)),
            *input_warnings.named_sidecars(self._named),
            *input_warnings.repeated_rows(self.outputs | self._globbed, files),
        ]

    def _glob(self, pattern: str, base: str, asked_for: bool) -> list[FileInfo]:
        store = store_for(pattern)
        # Some stores' patterns match hidden names.
        paths = [
            p for p in store.glob(pattern) if f"/{WORKSPACE}/" not in p or WORKSPACE in pattern
        ]
        if not (matches := list(filter(None, store.infos(paths)))):
            cause = "matches no file" if "*" in pattern else "no such file or folder"
            raise DataprepError(cause, "Check the path.", SourceLocation(without_secrets(pattern)))
        spelled, canonical = pattern.split("/"), cache(store.canonical)
        kept = []
        for match in matches:
            *folders, _ = match.path.removeprefix(base).split("/")
            folder = canonical(os.path.dirname(match.path) or ".")
            if any(sidecars.is_tool_folder(name) and name not in spelled for name in folders):
                self.ignored.append(match.path)
            elif asked_for or not f"{folder}/".startswith(f"{self._output}/"):
                kept.append(match)
        named = bool(re.search(r".\.[^*]", spelled[-1]))
        found = list(self._entries(kept, by_extension=pattern.endswith("*"), named=named))
        found = self._without_shards(found, base)
        if not named:
            return self._data_among(found)
        self._named += [file for file in found if file.kind == "file"]
        return self._with_outputs_decided(found)

    def _without_shards(self, found: list[FileInfo], base: str) -> list[FileInfo]:
        """Leave out the matches that lie in an output below `base`, if others lie outside any."""
        # An output whose folder was matched too is read, or passed over, as a whole.
        whole = tuple(f"{file.path}/" for file in found if file.kind == "folder")
        found = [file for file in found if not file.path.startswith(whole)]
        folder_of = {f.path: os.path.dirname(f.path) for f in found if f.kind != "folder"}
        folders = sorted({folder_of[path] for path in folder_of if _SHARD_NAME.search(path)})
        manifests = dict(zip(folders, store_for(base).each(manifest_in, folders)))
        outputs = {folder for folder in folders if manifests[folder] and folder != base}
        loose = {path for path, folder in folder_of.items() if folder not in outputs}
        if outputs and loose - sidecars.find_sidecars(found).keys():
            self._pass_over_outputs(sorted(outputs))
            found = [file for file in found if folder_of.get(file.path) not in outputs]
            manifests = {base: manifests.get(base)}
        self._globbed |= {folder: manifest for folder, manifest in manifests.items() if manifest}
        return found

    def _data_among(self, found: list[FileInfo]) -> list[FileInfo]:
        """Leave out the files that describe the others."""
        kinds = sidecars.find_sidecars(found, exempt=self._members)
        self.ignored += kinds
        self._metadata += [path for path, kind in kinds.items() if kind == sidecars.METADATA]
        found = self._without_extras([file for file in found if file.path not in kinds])
        raw = [file for file in found if file.kind != "folder" and file.path not in self._members]
        if raw and not self._read_any:
            self._notes += input_warnings.odd_files(raw, self._saved_datasets)
        self._saved_datasets = []
        return self._with_outputs_decided(found)

    def _without_extras(self, found: list[FileInfo]) -> list[FileInfo]:
        """Leave out archives and workbooks, if there is other data."""
        files = [file.path for file in found if file.kind != "folder"]
        extras = [path for path in files if (entry := format_by_name(path)) and entry.only_if_alone]
        tars = [path for path in files if format_by_name(path) is FORMATS["webdataset"]]
        if len(tars) + len(extras) < len(files) and len(tars) <= sidecars.FEW:
            from dataprep_kit.formats.archive.detection import is_archive

            extras += filter(is_archive, tars)
        if len(extras) in (0, len(files)):
            return found
        self.ignored += extras
        self._unread += extras
        left_out = set(extras)
        return [file for file in found if file.path not in left_out]

    def _with_outputs_decided(self, found: list[FileInfo]) -> list[FileInfo]:
        """The folders in `found` are outputs. Beside raw files, they were likely made from them."""
        if files := [file for file in found if file.kind != "folder"]:
            self._pass_over_outputs([file.path for file in found if file.kind == "folder"])
            return files
        return [file for folder in found for file in self._folder(folder.path)]

    def _pass_over_outputs(self, folders: list[str]) -> None:
        self.ignored += [f"{folder}/" for folder in folders]
        self._nested_outputs += [f"{folder}/" for folder in folders]

    def _folder(self, path: str, nested: bool = False) -> Iterator[FileInfo]:
        """Its files. An output that is `nested` in another folder is given as a folder."""
        store = store_for(path)
        canonical = store.canonical(path)
        if canonical == self._output or canonical in self._visited:
            return
        children = {child.path.rpartition("/")[2]: child for child in store.children(path)}
        unfinished = WORKSPACE in children and MANIFEST not in children
        unfinished = unfinished and (len(children) == 1 or began_publishing(path))
        if nested and (unfinished or (MANIFEST in children and _has_manifest(path))):
            yield FileInfo(path, 0, "", "folder")
            return
        self._visited.add(canonical)
        if unfinished:
            fix = "Run the command that writes it again, to its end."
            raise bad_data("is an unfinished dataprep output", fix, SourceLocation(path))
        members = self._output_members(path, children)
        if members is None:
            members = self._dataset_members(path, children, nested)
        if members is None:
            for name in children.keys() & _TABLE_LOGS:
                table = f"{without_secrets(path)} is part of a {_TABLE_LOGS[name]} table"
                self._notes.append(
                    f"{table}, whose log is not read, so rows that were deleted or replaced may "
                    "come back; export the table first"
                )
            yield from self._entries(list(children.values()), by_extension=True, named=False)
        else:
            yield from self._listed(path, members, children)

    def _listed(
        self, path: str, members: list[str], children: dict[str, FileInfo]
    ) -> Iterator[FileInfo]:
        folders = []
        present = {child.path: child for child in children.values() if child.file_stat != MISSING}
        for member in members:
            info = present.get(member) or store_for(path).info(member)
            if info is None:
                raise bad_data(
                    "is listed in its dataset but missing", "Restore it.", SourceLocation(member)
                )
            if info.kind == "folder":
                folders.append(os.path.basename(member))
                yield from self._folder(member)
            else:
                self._members.add(member)
                yield info
        if len(folders) > 1:
            note = f"{without_secrets(path)} has the splits {listed(folders)}, and all were read"
            self._notes.append(f"{note}; name a split's folder to read it alone")

    def _output_members(self, path: str, children: dict[str, FileInfo]) -> list[str] | None:
        """The shards or splits of a dataprep output, in their order."""
        if MANIFEST not in children or not (manifest := read_manifest(path, foreign_ok=True)):
            return None
        if ":" in manifest.format and not self._read_any:
            cause = f"was written with your own --format {manifest.format}"
            raise DataprepError(cause, "Give --input-format to read it.", SourceLocation(path))
        for file in manifest.files():
            if (child := children.get(file.name)) and child.size != file.size and file.name != CARD:
                cause = f"has {child.size:,} bytes, but its manifest says {file.size:,}"
                raise bad_data(cause, "Restore it, or make it again.", SourceLocation(child.path))
        own = {MANIFEST, WORKSPACE, DROPPED_FOLDER, *(file.name for file in manifest.files())}
        own |= {split.name for split in manifest.splits}
        others = sorted(children.keys() - own)
        self.ignored += [children[name].path for name in others]
        self._notes += filter(None, [input_warnings.beside_an_output(path, others)])
        for name in others:
            child = children[name]
            is_folder = child.kind == "folder" and not sidecars.is_tool_folder(name)
            if is_folder and store_for(path).canonical(child.path) != self._output:
                self._unread.append(f"{child.path}/")
        self.outputs[path] = manifest
        return shard_paths(path, manifest)

    def _dataset_members(
        self, path: str, children: dict[str, FileInfo], nested: bool
    ) -> list[str] | None:
        """The files or splits of another tool's folder that lists its own, in their order."""
        for entry in FORMATS.values():
            if children.keys() & entry.markers:
                members: list[str] | None = entry.load(entry.lister)(path)
                if members is None:
                    continue
                own = {*entry.markers, *(member.partition("/")[0] for member in members)}
                for name in sorted(children.keys() - own):
                    self._pass_over(children[name], siblings=set())
                if nested:
                    self._saved_datasets.append(path)
                return [os.path.join(path, member) for member in members]
        return None

    def _entries(
        self, entries: list[FileInfo], by_extension: bool, named: bool
    ) -> Iterator[FileInfo]:
        """`named` says that a glob gave their extension, so only a tool's own files stay out."""
        paths = {entry.path for entry in entries}
        for entry in sorted(entries, key=lambda entry: number_order(entry.path)):
            name = entry.path.rpartition("/")[2]
            if entry.kind == "folder" and not name.startswith((".", "_")):
                yield from self._folder(entry.path, nested=True)
            elif (
                entry.kind == "folder"
                or sidecars.is_tool_file(name)
                or name.startswith(".")
                or (not named and self._is_left_out(name))
                or (by_extension and not self._is_data(entry, paths))
            ):
                self._pass_over(entry, paths)
            else:
                yield entry

    def _is_left_out(self, name: str) -> bool:
        return name.startswith("_") or sidecars.is_readme(name)

    def _is_data(self, file: FileInfo, siblings: set[str]) -> bool:
        if file.kind == "pipe" and not is_url(file.path):
            return False
        name = os.path.basename(file.path)
        entry = format_by_name(name)
        if entry and entry.companion:
            return companion_of(file.path, entry.companion) in siblings
        return entry is not None or self._read_any or not extension_of(name)

    def _pass_over(self, entry: FileInfo, siblings: set[str]) -> None:
        name = os.path.basename(entry.path)
        if name == WORKSPACE:
            return
        path = entry.path + "/" * (entry.kind == "folder")
        self.ignored.append(path)
        if _may_be_data(entry, siblings):
            self._unread.append(path)


def finder_for(output: str | None, settings: ReadSettings | None) -> Finder:
    if settings and settings.reads_media:
        from dataprep_kit.formats.media.finder import MediaFinder

        return MediaFinder(output, settings)
    if settings and settings.input_format == "documents":
        from dataprep_kit.formats.documents.finder import DocumentFinder

        return DocumentFinder(output, read_any=True)
    return Finder(output, read_any=bool(settings and settings.input_format))


def _may_be_data(entry: FileInfo, siblings: set[str]) -> bool:
    name = os.path.basename(entry.path)
    extension = extension_of(name)
    if entry.kind == "folder":
        return not sidecars.is_tool_folder(name)
    if sidecars.is_tool_file(name) or _MINOR_EXTENSIONS.fullmatch(extension):
        return False
    if name.startswith("."):
        return format_by_name(name) is not None
    if sidecars.is_readme(name):  # among documents of its kind, it may be one more
        others = (os.path.basename(path) for path in siblings if path.endswith(extension))
        return bool(extension) and not all(map(sidecars.is_readme, others))
    for paired in (known for known in FORMATS.values() if known.companion):
        data = paired.extensions[0]
        stems = (entry.path.removesuffix(str(paired.companion)), entry.path.rpartition(data)[0])
        if any(stem + data in siblings and stem + data != entry.path for stem in stems):
            return False  # an index of a file that is read
    return True


def _has_manifest(folder: str) -> bool:
    try:
        return read_manifest(folder, foreign_ok=True) is not None
    except DataprepError:  # it is damaged, or from a newer dataprep
        return True
