"""Our compiler's kernels through NVPTX, against the original PTX, on an NVIDIA GPU.

    python -m bench.nvptx

Ours are a replay's exact code and the code that `run` uses. All go through the driver's own PTX compiler.
Each figure is the least of several launches, taken in turns, and the outputs must have the same bits.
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
    def __init__(self, text, inputs, **choice):
        self.device = open_device(DeviceChoice("cuda", **choice))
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
    choices = {}, {"translate": True}, {"translate": True, "exact": False}
    contenders = original, *ours = [Contender(text, inputs, **choice) for choice in choices]
    print(f"{original.device.info.name}\n{'kernel':16} {'original':>11}  replay     run")
    ratios, wrong = [], []
    for kernel in (name for name in ptx.index(text).kernels if not name.startswith("_Z")):
        turns = [[each.seconds(kernel) for each in contenders] for _ in range(LAUNCHES)]
        theirs, *mine = map(min, zip(*turns, strict=True))
        ratios.append([seconds / theirs for seconds in mine])
        if any(each.output() != original.output() for each in ours):
            wrong.append(kernel)
        print(f"{kernel:16} {theirs * 1e6:8.0f} µs", *(f"{ratio:6.2f}×" for ratio in ratios[-1]))
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':28}", *(f"{mean:6.2f}×" for mean in means))
    if wrong:
        sys.exit(f"the outputs differ: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
