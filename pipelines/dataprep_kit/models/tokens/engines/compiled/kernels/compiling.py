"""From a Python function to an object file, and the instructions that numba does not offer."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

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


def _address(builder: Any, arguments: Any, bits: int) -> Any:
    item = builder.gep(arguments[0], [arguments[1]])
    return builder.bitcast(item, ir.IntType(bits).as_pointer())


def _load_eight(typing_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(builder, arguments, 64), align=1)

    return numba.int64(array, numba.int64), generate


def _store_eight(typing_context: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(builder, arguments, 64), align=1)
        return context.get_dummy_value()

    return numba.void(array, numba.int64, numba.int64), generate


def _prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, word = _address(builder, arguments, 8), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read data, soon
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


def _mix(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = ir.IntType(128), ir.IntType(64)
        product = builder.mul(builder.zext(arguments[0], wide), wide(0x9E3779B97F4A7C15))
        high = builder.trunc(builder.lshr(product, wide(64)), narrow)
        return builder.xor(high, builder.trunc(product, narrow))

    return numba.int64(numba.int64), generate


# The eight bytes from an item of an array on, as a little-endian number.
load_eight: Callable[[Any, int], int] = intrinsic(_load_eight)
store_eight: Callable[[Any, int, int], None] = intrinsic(_store_eight)
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
# A hash of a number: the two halves of its product with a constant, folded together.
mix: Callable[[int], int] = intrinsic(_mix)
# As an int64. Arithmetic on unsigned numbers alone would stay unsigned, and later become a float.
widened: Callable[[Any], int] = numba.int64
