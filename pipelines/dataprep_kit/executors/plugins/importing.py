"""Importing a plugin from the source that it carries.

Its modules live in a package named for their digest. So an edited plugin is loaded afresh, and
two plugins may each have a `helpers.py`.
"""

from __future__ import annotations

import builtins
import importlib
import multiprocessing
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from dataprep_kit.core.plugin import Plugin
from dataprep_kit.executors.plugins.source import is_package


def imported(plugin: Plugin) -> ModuleType:
    package = f"_dataprep_plugin_{plugin.digest}"
    if package not in sys.modules:
        _install(package, plugin)
    return importlib.import_module(f"{package}.{plugin.module}")


def _install(package: str, plugin: Plugin) -> _Importer:
    sys.meta_path.insert(0, importer := _Importer(package, plugin))
    # A child that is not forked needs the importer too, or a pool replaces it for ever.
    # `multiprocessing` has no public hook, but each child unpickles this dict before its target.
    vars(multiprocessing.current_process())["_config"][package] = importer
    return importer


class _Importer(MetaPathFinder, Loader):
    def __init__(self, package: str, plugin: Plugin) -> None:
        self._package, self._plugin = package, plugin
        self._modules = {f"{package}.{name}": each for name, each in plugin.modules.items()}
        self._tops = {name.partition(".")[0] for name in plugin.modules}

    def __reduce__(self) -> tuple[object, ...]:
        return _install, (self._package, self._plugin)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if module := self._modules.get(name):
            spec = ModuleSpec(name, self, origin=os.path.abspath(module.path))
            spec.has_location = True
            if is_package(module):  # for its compiled parts, which are not carried
                spec.submodule_search_locations = [os.path.dirname(str(spec.origin))]
            return spec
        if any(inner.startswith(f"{name}.") for inner in self._modules):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        if carried := self._modules.get(module.__name__):
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(carried.source, carried.path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self._tops or top in sys.stdlib_module_names:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]
