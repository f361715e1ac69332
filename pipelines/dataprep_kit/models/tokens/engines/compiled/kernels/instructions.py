"""The machine instructions that numba does not offer. LLVM finds them on any processor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from dataprep_kit.models.tokens.engines.compiled.constants import (
    BUCKET,
    COPIED,
    LANE_STEP,
    LIMIT,
    WINDOW,
)

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _instruction(result: Any, generate: Callable[..., Any], *types: Any) -> Any:
    """What numba wants of an intrinsic. `generate` takes the builder and then the arguments."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = generate(builder, *arguments)
        return context.get_dummy_value() if result is numba.void else value

    return result(*types), lower


def _address(builder: Any, array: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at]), kind.as_pointer())


def _load(builder: Any, array: Any, at: Any, kind: Any) -> Any:
    return builder.load(_address(builder, array, at, kind), align=1)


def _store(builder: Any, array: Any, at: Any, value: Any) -> None:
    builder.store(value, _address(builder, array, at, value.type), align=1)


def _repeated(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), builder.trunc(value, vector.element), _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, (), kind), arguments)


def _load_eight(context: Any, array: Any, at: Any) -> Any:
    return _instruction(numba.int64, partial(_load, kind=_INT64), array, numba.int64)


def _store_eight(context: Any, array: Any, at: Any, value: Any) -> Any:
    return _instruction(numba.void, _store, array, numba.int64, numba.int64)


def _copy_ids(context: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    def generate(builder: Any, source: Any, start: Any, target: Any, at: Any) -> None:
        _store(builder, target, at, _load(builder, source, start, ir.VectorType(_INT32, COPIED)))

    return _instruction(numba.void, generate, source, numba.int64, target, numba.int64)


def _prefetch(context: Any, array: Any, at: Any) -> Any:
    def generate(builder: Any, array: Any, at: Any) -> None:
        address = _address(builder, array, at, _BYTE)
        to_read_data_soon = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *to_read_data_soon)

    return _instruction(numba.void, generate, array, numba.int64)


def _mix(context: Any, value: Any) -> Any:
    def generate(builder: Any, value: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(value, wide), wide(0x9E3779B97F4A7C15))
        high = builder.trunc(builder.lshr(product, wide(64)), _INT64)
        return builder.xor(high, builder.trunc(product, _INT64))

    return _instruction(numba.int64, generate, numba.int64)


def _lowest_bit(context: Any, value: Any) -> Any:
    def generate(builder: Any, value: Any) -> Any:
        return builder.cttz(value, ir.IntType(1)(1))

    return _instruction(numba.int64, generate, numba.int64)


def _least(context: Any, array: Any, at: Any) -> Any:
    def generate(builder: Any, array: Any, at: Any) -> Any:
        items = _load(builder, array, at, ir.VectorType(_INT32, LANE_STEP))
        least = _call(builder, f"llvm.vector.reduce.smin.v{LANE_STEP}i32", _INT32, items)
        return builder.sext(least, _INT64)

    return _instruction(numba.int64, generate, array, numba.int64)


def _least_difference(context: Any, table: Any, at: Any, key: Any) -> Any:
    def generate(builder: Any, table: Any, at: Any, key: Any) -> Any:
        kind = ir.VectorType(_INT64, BUCKET)
        differences = builder.xor(_load(builder, table, at, kind), _repeated(builder, key, kind))
        capped = _call(
            builder, f"llvm.smin.v{BUCKET}i64", kind, differences, kind([LIMIT] * BUCKET)
        )
        narrow = builder.trunc(capped, ir.VectorType(_INT32, BUCKET))
        least = _call(builder, f"llvm.vector.reduce.smin.v{BUCKET}i32", _INT32, narrow)
        return builder.zext(least, _INT64)

    return _instruction(numba.int64, generate, table, numba.int64, numba.int64)


def _bytes_between(context: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    def generate(builder: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
        kind = ir.VectorType(_BYTE, WINDOW)
        above = builder.sub(_load(builder, data, at, kind), _repeated(builder, low, kind))
        within = builder.icmp_unsigned(
            "<=", above, _repeated(builder, builder.sub(high, low), kind)
        )
        return builder.bitcast(within, _INT64)

    return _instruction(numba.int64, generate, data, *[numba.int64] * 3)


# The eight bytes from an item of an array on, as a little-endian number.
load_eight: Callable[[Any, int], int] = intrinsic(_load_eight)
store_eight: Callable[[Any, int, int], None] = intrinsic(_store_eight)
# COPIED ids, from an item of one array on to an item of another.
copy_ids: Callable[[Any, int, Any, int], None] = intrinsic(_copy_ids)
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
# A hash of a number: the two halves of its product with a constant, folded together.
mix: Callable[[int], int] = intrinsic(_mix)
# The position of the lowest bit that is set. One must be.
lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)
# The least of LANE_STEP int32s, from an item on.
least: Callable[[Any, int], int] = intrinsic(_least)
# The least xor of a key with the BUCKET int64s from an item on, or LIMIT if that is less.
least_difference: Callable[[Any, int, int], int] = intrinsic(_least_difference)
# A bit for each of WINDOW bytes from an item on: whether it is from `low` to `high`.
bytes_between: Callable[[Any, int, int, int], int] = intrinsic(_bytes_between)
# As an int64. Arithmetic on unsigned numbers alone would stay unsigned, and later become a float.
widened: Callable[[Any], int] = numba.int64
