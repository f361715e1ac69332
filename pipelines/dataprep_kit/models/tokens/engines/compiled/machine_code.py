"""Compiling the kernels once, and loading their machine code from the user's cache after that.

Importing numba and reading its own cache would cost each worker most of a second, which is a
hundred megabytes of tokenizing. llvmlite, on which numba is built, takes a tenth of that.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from dataprep_kit.core.digests import digest_of, digest_of_value
from dataprep_kit.storage.remembered import remembered


class Kernel(msgspec.Struct):
    symbol: str
    parameters: dict[str, str | None]  # the dtype of each array; None for an integer
    code: bytes  # an object file


def call(name: str, **arguments: Any) -> int:
    """Run a kernel. Its arguments are integers and contiguous NumPy arrays."""
    kernel, function, _ = _linked()[name]
    values = []
    for parameter, dtype in kernel.parameters.items():
        value = arguments[parameter]
        if dtype and not (value.dtype == dtype and value.flags.c_contiguous):
            raise TypeError(f"{parameter} of {name} must be a contiguous array of {dtype}")
        values.append(value.ctypes.data if dtype else int(value))
    return int(function(*values))


@cache
def source_digest() -> str:
    """Changes with any file of this engine."""
    return digest_of(*(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


@cache
def _linked() -> dict[str, tuple[Kernel, Callable[..., int], object]]:
    """By name: the kernel, its function, and what owns that function's memory."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, opt=3, jit=True)
    key = digest_of_value(source_digest(), target.triple, cpu, features)
    kernels = remembered("kernels-1", key, dict[str, Kernel], lambda: _compile(machine))
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for kernel in kernels.values():
        linker.add_object_file(llvm.ObjectFileRef.from_data(kernel.code))
    linker.finalize_object()
    linked = {}
    for name, kernel in kernels.items():
        types = [ctypes.c_void_p if kind else ctypes.c_int64 for kind in kernel.parameters.values()]
        address = linker.get_function_address(kernel.symbol)
        linked[name] = (kernel, ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address), linker)
    return linked  # type: ignore[return-value]


def _compile(machine: Any) -> dict[str, Kernel]:
    from dataprep_kit.models.tokens.engines.compiled.kernels import compile_all

    return compile_all(machine)
