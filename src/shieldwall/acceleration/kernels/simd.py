"""A Numba type for 16 floats held in vector registers.

Numba's own vectorizer keeps running sums in memory, which costs most of a core's speed. Arrays are
addressed by flat offset and nothing is bounds-checked, so callers validate shapes first.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir  # type: ignore[import-untyped, unused-ignore]
from numba import extending
from numba.core import cgutils, types
from numba.extending import models, overload, register_model

LANES = 16

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
inlined = numba.njit(nogil=True, forceinline=True, error_model="numpy")
# Untyped, because callers leave out the typing context that each intrinsic takes first.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_INT = ir.IntType(32)


class VectorType(types.Type):
    pass


VECTOR = VectorType("shieldwall_vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, args: Any, element: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), element.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """From a float32 or uint8 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.uint8:
            values = builder.load(_address(context, builder, signature, args, _BYTES), align=1)
            return builder.uitofp(values, _FLOATS)
        return builder.load(_address(context, builder, signature, args, _FLOATS), align=4)

    return VECTOR(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = builder.fptoui(args[2], _BYTES) if array.dtype == types.uint8 else args[2]
        builder.store(values, _address(context, builder, signature, args, values.type), align=1)

    return types.void(array, types.intp, VECTOR), emit


@intrinsic
def item(_: Any, array: Any, at: Any) -> Any:
    """One element, without the wraparound of negative indices."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, context.get_data_type(array.dtype)))

    return array.dtype(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Starts bringing a line into the second-level cache. Harmless beyond the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), args[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))

    return VECTOR(types.float32), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)

    return VECTOR(VECTOR, VECTOR, VECTOR), emit


def _selection(comparison: str) -> Any:
    @intrinsic
    def select(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, args[0], args[1]), args[2], args[3])

        return VECTOR(VECTOR, VECTOR, VECTOR, VECTOR), emit

    return select


if_greater, if_at_most, if_equal = _selection(">"), _selection("<="), _selection("==")


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return VECTOR(VECTOR, VECTOR), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    @overload(operation)
    def for_vectors(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if a == b == VECTOR else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
