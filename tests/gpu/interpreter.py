"""Teaches Triton's interpreter what the packed kernels need: bfloat16, and their assembly."""

import re
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import (
    GridExecutor,
    InterpretedFunction,
    InterpreterBuilder,
    TensorHandle,
)


def _lop3(a, b, c, table):
    assert table == 0xEA
    return a & b | c


INSTRUCTIONS = {
    "and.b32": np.bitwise_and, "shl.b32": np.left_shift, "shr.u32": np.right_shift,
    "lop3.b32": _lop3,
}  # fmt: skip


def _widened(value):
    if value.dtype.scalar != tl.bfloat16:
        return value
    return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _assemble(builder, text, constraints, values, kinds, is_pure, pack):
    pairs = (np.ascontiguousarray(value.data).view(np.uint32) for value in values)
    registers = {f"${number}": pair for number, pair in enumerate(pairs, 1)}
    for name, operands in re.findall(r"(\w+\.\w32) ([^;]+);", text):
        target, *sources = operands.split(", ")
        read = (registers[word] if word in registers else int(word, 0) for word in sources)
        registers[target] = INSTRUCTIONS[name](*read)
    result = TensorHandle(registers["$0"].view(np.uint16), tl.bfloat16)
    return SimpleNamespace(get_result=lambda _: result)


def _patch_once_a_launch():
    """The interpreter patches its whole language at each call of a function, which is slow."""
    launch, call, called = GridExecutor.__call__, InterpretedFunction.__call__, set()

    def launch_afresh(*args, **kwargs):
        called.clear()
        return launch(*args, **kwargs)

    def call_quickly(function, *args, **kwargs):
        if function in called:
            return function.rewrite()(*args, **kwargs)
        called.add(function)
        return call(function, *args, **kwargs)

    GridExecutor.__call__, InterpretedFunction.__call__ = launch_afresh, call_quickly


def install():
    _patch_once_a_launch()
    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def cast_exactly(builder, value, kind):
        if kind.scalar != tl.bfloat16:
            return cast(builder, _widened(value), kind)
        rounded = torch.tensor(value.data).bfloat16().view(torch.uint16)
        return TensorHandle(rounded.numpy(), tl.bfloat16)

    InterpreterBuilder.cast_impl, InterpreterBuilder.create_inline_asm = cast_exactly, _assemble
    InterpreterBuilder.create_dot = lambda builder, a, b, *rest: dot(
        builder, _widened(a), _widened(b), *rest
    )
