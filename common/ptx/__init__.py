"""The PTX front end. It is plain Python and never imports LLVM.

module = index(text)                  # cheap: finds functions and variables, parses no code
kernel = module.kernels["saxpy"]
kernel.signature.params               # each with its offset, size and alignment
kernel.body.instructions              # parsed on first use
reach(module, kernel).functions       # the kernel and all that it can call
"""
# ruff: noqa: F401

from zluda_trace.common.ptx.closure import Reach, reach
from zluda_trace.common.ptx.effects import reads, writes
from zluda_trace.common.ptx.module import Function, Module, index
from zluda_trace.common.ptx.syntax import (
    TYPE_BITS,
    Address,
    Body,
    FunctionRef,
    Group,
    Immediate,
    Instruction,
    Label,
    LabelRef,
    Location,
    Operand,
    Pair,
    PtxError,
    Register,
    Signature,
    Sink,
    Special,
    Variable,
    VariableRef,
    Vector,
)
from zluda_trace.common.ptx.variables import Initializer, Relocation
