"""Runs kernels on NumPy arrays."""

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.translate.device import Launch, Program

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


def dim3(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


def kernel(body, params="", before=""):
    """A module whose kernel `k` has plenty of registers, the pointer `%out`, and `tid.x` in `%t`."""
    return f"""{HEADER}{before}
.visible .entry k(.param .u64 out{params}) {{
.reg .b32 %r<32>, %t; .reg .b64 %rd<32>, %out, %mine; .reg .pred %p<8>; .reg .b16 %h<8>; .reg .f32 %f<8>;
ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %out;
{body}
}}
"""


def line_of(text, fragment):
    (number,) = (n for n, line in enumerate(text.splitlines(), 1) if fragment in line)
    return number


class Loaded:
    def __init__(self, device, text):
        self.device = device
        self.source = ptx.index(text)
        self.module = device.load(Program(text))

    def __call__(self, name, grid, block, *arguments, timeout=20, **options):
        """Arrays are passed by pointer and updated in place. NumPy scalars and bytes are passed by value."""
        signature = self.source.kernels[name].signature
        params, arrays = bytearray(signature.param_bytes), {}
        for param, argument in zip(signature.params, arguments, strict=True):
            if isinstance(argument, np.ndarray):
                address = self.device.map(argument.nbytes, label=param.name)
                self.device.write(address, argument.tobytes())
                arrays[address], argument = argument, address
            if isinstance(argument, int):
                argument = argument.to_bytes(param.size, "little", signed=argument < 0)
            data = argument if isinstance(argument, bytes) else argument.tobytes()
            assert len(data) == param.size
            params[param.offset : param.offset + param.size] = data
        outcome = self.module.launch(
            name, Launch(dim3(grid), dim3(block), bytes(params), timeout=timeout, **options)
        )
        for address, array in arrays.items():
            array[...] = np.frombuffer(self.device.read(address, array.nbytes), array.dtype).reshape(
                array.shape
            )
            self.device.unmap(address)
        return outcome


def run(device, text, threads=32, *arguments, grid=1, words=None, **options):
    """Launch the kernel of `kernel()`, and return its output words."""
    out = np.zeros(words or int(np.prod(threads)), np.uint32)
    Loaded(device, text)("k", grid, threads, out, *arguments, **options)
    return out
