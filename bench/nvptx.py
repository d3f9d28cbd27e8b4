"""Our compiler's kernels through NVPTX, against the original PTX, on an NVIDIA GPU.

    python -m bench.nvptx

Both go through the driver's own PTX compiler. Each figure is the least of several launches, taken in turns,
and the two outputs must have the same bits.
"""

import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device

SIDE, BLOCK, LAUNCHES = 8192, 256, 9


class Contender:
    def __init__(self, text, inputs, translate):
        self.device = open_device(DeviceChoice("cuda", translate=translate))
        self.module = self.device.load(Program(text))
        self.size = inputs[0].nbytes
        *sources, self.out = (self.device.map(self.size) for _ in range(3))
        for address, values in zip(sources, inputs, strict=True):
            self.device.write(address, values.data)
        self.launch = Launch(
            (SIDE**2 // BLOCK, 1, 1), (BLOCK, 1, 1), struct.pack("3Qi", *sources, self.out, SIDE), timed=True
        )

    def seconds(self, kernel):
        self.device.fill(self.out, b"\0", self.size)
        return self.module.launch(kernel, self.launch).seconds

    def output(self):
        return self.device.read(self.out, self.size)


def compiled():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.ptx")
        subprocess.run(
            ["nvcc", "-arch=native", "-ptx", Path(__file__).with_suffix(".cu"), "-o", path], check=True
        )
        return path.read_text()


def main():
    text = compiled()
    inputs = np.random.default_rng(0).random((2, SIDE**2), np.float32)
    original, ours = (Contender(text, inputs, translate) for translate in (False, True))
    print(f"{original.device.info.name}\n{'kernel':16} {'original':>11} {'ours':>11}  ratio")
    ratios, wrong = [], []
    for kernel in (name for name in ptx.index(text).kernels if not name.startswith("_Z")):
        turns = [(original.seconds(kernel), ours.seconds(kernel)) for _ in range(LAUNCHES)]
        theirs, mine = map(min, zip(*turns, strict=True))
        ratios.append(mine / theirs)
        if original.output() != ours.output():
            wrong.append(kernel)
        print(f"{kernel:16} {theirs * 1e6:8.0f} µs {mine * 1e6:8.0f} µs  {ratios[-1]:.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
    if wrong:
        sys.exit(f"the outputs differ: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
