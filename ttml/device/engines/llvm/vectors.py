"""Vectors of each dtype: their types, their constants, and moving them to and from memory."""

from typing import Any

import numpy as np
from llvmlite import ir

from ttml.device.engines.llvm.code import F32, F64, I1, I16, I32, Code, Int, Pointer, Value
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16

DType = np.dtype[Any]
FLOAT32 = np.dtype(np.float32)


def element_type(dtype: DType) -> ir.Type:
    """bfloat16 is only ever stored, so it is plain bits."""
    if dtype.kind == "f":
        return F32 if dtype.itemsize == 4 else F64
    return I1 if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


def vector_type(dtype: DType, lanes: int) -> ir.Type:
    return ir.VectorType(element_type(dtype), lanes)


def held_as(dtype: DType) -> DType:
    """How a value is kept in scratch memory: LLVM would pack a vector of booleans into bits."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def constant(kind: ir.Type, value: Any) -> Value:
    """`value` in each lane of the vector type `kind`."""
    return kind([int(value) if isinstance(kind.element, ir.IntType) else float(value)] * kind.count)


def lane_numbers(kind: ir.Type) -> Value:
    return kind(list(range(kind.count)))


def suffix(kind: ir.Type) -> str:
    """How an intrinsic's name spells a vector type."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def cast(code: Code, value: Value, source: DType, dtype: DType) -> Value:
    """NumPy's `astype`. To bfloat16 it drops the low bits, so the value must be rounded already."""
    builder, lanes = code.builder, value.type.count
    kind, bits = vector_type(dtype, lanes), ir.VectorType(I32, lanes)
    if source == dtype:
        return value
    if source == NUMPY_BFLOAT16:
        widened = builder.shl(builder.zext(value, bits), constant(bits, 16))
        return cast(code, builder.bitcast(widened, ir.VectorType(F32, lanes)), FLOAT32, dtype)
    if dtype == NUMPY_BFLOAT16:
        high = builder.lshr(builder.bitcast(cast(code, value, source, FLOAT32), bits), constant(bits, 16))
        return builder.trunc(high, ir.VectorType(I16, lanes))
    if dtype.kind == "b":
        compare = builder.fcmp_unordered if source.kind == "f" else builder.icmp_unsigned
        return compare("!=", value, constant(value.type, 0))
    if dtype.kind == "f" and source.kind == "f":
        return (builder.fpext if dtype.itemsize == 8 else builder.fptrunc)(value, kind)
    if dtype.kind == "f":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
    if source.kind == "f":  # by way of a signed integer that holds every value of `dtype`
        signed = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        return cast(code, builder.fptosi(value, vector_type(signed, lanes)), signed, dtype)
    if kind.element.width < value.type.element.width:
        return builder.trunc(value, kind)
    return value if kind == value.type else (builder.sext if source.kind == "i" else builder.zext)(value, kind)


def load(code: Code, start: Pointer, storage: DType, lanes: int, step: Int | None = None) -> Value:
    """`lanes` elements as they are stored: neighbours, or `step` bytes apart."""
    kind = vector_type(storage, lanes)
    if step is None:
        return start.load(kind)
    value = kind(ir.Undefined)
    for lane in range(lanes):
        value = code.builder.insert_element(value, (start + step * lane).load(kind.element), I32(lane))
    return value


def store(code: Code, start: Pointer, value: Value, step: Int | None = None) -> None:
    if step is None:
        start.store(value)
        return
    for lane in range(value.type.count):
        (start + step * lane).store(code.builder.extract_element(value, I32(lane)))


def masked_load(code: Code, start: Pointer, storage: DType, mask: Value) -> Value:
    """Neighbours, with zeros in the lanes that `mask` leaves out, whose memory is not touched."""
    kind = vector_type(storage, mask.type.count)
    return code.call(f"llvm.masked.load.{suffix(kind)}.p0", start, I32(1), mask, constant(kind, 0), returns=kind)


def masked_store(code: Code, start: Pointer, value: Value, mask: Value) -> None:
    code.call(f"llvm.masked.store.{suffix(value.type)}.p0", value, start, I32(1), mask)


def lanes_below(code: Code, count: Int, lanes: int) -> Value:
    limit = code.splat(code.builder.trunc(count.value, I32), lanes)
    return code.builder.icmp_signed("<", lane_numbers(limit.type), limit)
