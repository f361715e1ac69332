"""From a Python function to an object file."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import binding as llvm
from numba.extending import register_jitable

from dataprep_kit.models.tokens.engines.compiled.machine_code import Kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A kernel gets the address of an array, and not its length.
Bytes: TypeAlias = Annotated[Any, "uint8"]
Int32s: TypeAlias = Annotated[Any, "int32"]
Int64s: TypeAlias = Annotated[Any, "int64"]
Floats: TypeAlias = Annotated[Any, "float64"]

_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compiled(function: _Function) -> _Function:
    """For a function that kernels call."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """As `compiled`, for a function that is too small or too hot to be worth a call."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def compile_kernel(function: Callable[..., int], machine: Any) -> Kernel:
    parameters = {
        name: None if parameter.annotation is int else parameter.annotation.__metadata__[0]
        for name, parameter in inspect.signature(function).parameters.items()
    }
    types = [
        numba.types.CPointer(getattr(numba, dtype)) if dtype else numba.int64
        for dtype in parameters.values()
    ]
    callback = numba.cfunc(numba.int64(*types), **_OPTIONS)(function)
    module = llvm.parse_assembly(callback.inspect_llvm())
    # With the rest private, LLVM sees that nothing raises, and drops the calls into Python.
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != callback.native_name:
            each.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    needed = [each.name for each in module.functions if each.is_declaration]
    if outside := [name for name in needed if not name.startswith("llvm.")]:
        raise RuntimeError(f"{function.__name__} needs {outside[0]}, which cannot be linked")
    return Kernel(callback.native_name, parameters, machine.emit_object(module))
