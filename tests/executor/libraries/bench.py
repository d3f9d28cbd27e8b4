"""What a case runs on: numbers that follow from its name, device memory, and calls by parameter name."""

import json
import zlib
from pathlib import Path

import numpy as np
import zstandard

from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import CUDA_TYPES

CODES = {dtype: code for code, dtype in CUDA_TYPES.items()}
EXPECTED = Path(__file__).with_name("h100.json.zst")
ON_H200 = EXPECTED.with_name("h200.json.zst")


def load_expected():
    """The answers in every recording. The first H100 recording supersedes that of the H200."""
    first = [ON_H200, EXPECTED]
    paths = first + sorted(set(EXPECTED.parent.glob("*.json.zst")) - set(first))
    return {k: v for path in paths for k, v in json.loads(zstandard.decompress(path.read_bytes())).items()}


class Bench:
    """A subclass says how a call is made. The memory from `base` on is the arena, then the scratch space."""

    ARENA_BYTES = 4 << 20
    SCRATCH_BYTES = 32 << 20

    def __init__(self, name, base):
        self.base, self.scratch = base, base + self.ARENA_BYTES
        self.placed = []
        """The address and first contents of each array whose contents afterwards are defined."""
        self.used, self._kept = 0, []
        self._bits = np.random.PCG64(zlib.crc32(name.replace("_64/", "/").encode()))

    def upload(self, address, data):
        raise NotImplementedError

    def make(self, call):
        raise NotImplementedError

    def eighths(self, count, dtype):
        """Small numbers, none of them zero, whose sums are exact in most types and compress well."""
        if dtype.kind == "c":
            return (self.eighths(count, np.dtype(float)) + 1j * self.eighths(count, np.dtype(float))).astype(
                dtype
            )
        steps = (self._bits.random_raw(count) >> np.uint64(60)).astype(np.int64) - 8
        steps += np.where(steps < 0, -3, 4)
        return (steps if dtype.kind == "i" else steps / 8).astype(dtype)

    def noise(self, count, dtype):
        """Numbers between -1 and 1 that use every bit of the type."""
        if dtype.kind == "c":
            return (self.noise(count, np.dtype(float)) + 1j * self.noise(count, np.dtype(float))).astype(
                dtype
            )
        values = self._bits.random_raw(count).view(np.int64) / 2.0**63
        return (values * 127 if dtype.kind == "i" else values).astype(dtype)

    def place(self, values, scratch=False):
        """Put an array in device memory. `scratch`: the library may leave anything in it."""
        address, data = self.base + self.used, values.tobytes()
        self.used += (len(data) // 256 + 1) * 256
        assert self.used <= self.ARENA_BYTES
        self.upload(address, data)
        if not scratch:
            self.placed.append((address, data))
        return address

    def on_host(self, values):
        """The address of an array in this process."""
        self._kept.append(values)
        return values.ctypes.data

    def call(self, name, /, **arguments):
        """A NumPy array is passed in host memory. Missing inputs are zero, and out-pointers are provided."""
        raw = {key: value.tobytes() for key, value in arguments.items() if isinstance(value, np.ndarray)}
        call = Call.build(name, **(arguments | raw))
        self.make(call)
        return call

    def create(self, name, /, **arguments):
        """Call a function that makes a handle, and give the handle; 0 if it fails."""
        call = self.call(name, **arguments)
        return call.output(made_handle(call)) or 0


def made_handle(call):
    """The name of the parameter through which the call returns a new handle, if it does."""
    if call.function.name == "cudnnBackendCreateDescriptor":
        return "descriptor"
    return call.function.params[0].name if call.function.role == "create" else None
