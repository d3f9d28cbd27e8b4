"""Runs the cases on NVIDIA's libraries, and stores their answers.

    python -m tests.executor.libraries.record [OUT [PATTERN]]

For each case it keeps each call's status and out-values, and how each array changed. Cases run in worker
processes, since a bad argument may crash a library or its context; such a case is stored as `crashed`.
"""

import ctypes
import json
import re
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import zstandard

from tests.executor.libraries.bench import EXPECTED, Bench, made_handle
from tests.executor.libraries.cases import all_cases
from zluda_trace.tracer.api.call import PRESENT, Call
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.layout import invoke

WORKERS = 6
DEADLINE = time.monotonic() + 110
FOLDERS = [
    *(
        folder
        for root in (sysconfig.get_path("purelib"), *sys.path)
        for folder in Path(root).glob("nvidia/*/lib")
    ),
    Path("/usr/local/cuda/lib64"),
]
KEPT = {"cublasCreate_v2", "cublasLtCreate", "cusparseCreate", "cudnnCreate", "cusolverDnCreate"}
"""These are slow, so one handle serves every case that does not examine the handle itself."""
RESETS = {
    "cublasCreate_v2": ("cublasSetPointerMode_v2", "cublasSetMathMode"),
    "cusparseCreate": ("cusparseSetPointerMode",),
}


@cache
def shared_object(name):
    soname = library(name).sonames[13]
    return ctypes.CDLL(next((str(f / soname) for f in FOLDERS if (f / soname).exists()), soname))


def native(call):
    for slot in call.function.pointees:
        if slot.writes and slot.address and call.arguments.words[slot.address.index] == PRESENT:
            call.arguments.outputs[slot.name] = b""  # A result that may be on either side is on the host.
    function = shared_object(call.function.library)[call.function.name]
    return invoke(call, ctypes.cast(function, ctypes.c_void_p).value, trusted=True)


def driver(name, *arguments):
    if status := shared_object("driver")[name](*arguments):
        raise RuntimeError(f"{name} returned {status}")


@cache
def kept_handle(name):
    native(call := Call.build(name))
    return call.output(made_handle(call))


class NativeBench(Bench):
    def __init__(self, name, base):
        super().__init__(name, base)
        self.calls, self.shares = [], "/whole/" not in name

    def upload(self, address, data):
        driver("cuMemcpyHtoD_v2", ctypes.c_uint64(address), data, ctypes.c_size_t(len(data)))

    def make(self, call):
        name, status = call.function.name, 0
        if self.shares and name in KEPT:
            call.set(made_handle(call), kept_handle(name))
            for reset in RESETS.get(name, ()):
                native(Call.build(reset, handle=kept_handle(name)))
        else:
            status = native(call)
        outputs = {
            slot: data.hex() for slot, data in call.arguments.outputs.items() if slot != made_handle(call)
        }
        self.calls.append([status, outputs] if outputs else status)

    def result(self):
        driver("cuCtxSynchronize")
        changes = []
        for address, before in self.placed:
            after = ctypes.create_string_buffer(len(before))
            driver("cuMemcpyDtoH_v2", after, ctypes.c_uint64(address), ctypes.c_size_t(len(before)))
            flipped = np.frombuffer(before, np.uint8) ^ np.frombuffer(after.raw, np.uint8)
            changes.append(flipped.tobytes().rstrip(b"\0").hex())
        return {"base": self.base, "calls": self.calls, "changes": changes}


def work(names):
    context, base = ctypes.c_void_p(), ctypes.c_uint64()
    driver("cuInit", 0)
    driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    driver("cuCtxSetCurrent", context)
    driver("cuMemAlloc_v2", ctypes.byref(base), ctypes.c_size_t(Bench.ARENA_BYTES + Bench.SCRATCH_BYTES))
    cases = all_cases()
    for name in names:
        bench = NativeBench(name, base.value)
        cases[name](bench)
        print("\ncase", json.dumps([name, bench.result()]), flush=True)


def gather(names):
    results = {}
    while names and (seconds := int(DEADLINE - time.monotonic())) > 0:
        command = ["timeout", str(seconds), sys.executable, "-m", __spec__.name, "--worker"]
        done = subprocess.run(
            command, input=json.dumps(names), capture_output=True, text=True, errors="replace"
        )
        found = dict(json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("case "))
        results |= found
        names = names[len(found) :]
        if names:
            print(names[0], "crashed:", done.returncode, done.stderr[-300:], flush=True)
            results[names.pop(0)] = "crashed"
    return results


def main(target=EXPECTED, pattern=""):
    names = [name for name in all_cases() if re.match(pattern, name)]
    with ThreadPoolExecutor(WORKERS) as pool:
        parts = list(pool.map(gather, (names[start::WORKERS] for start in range(WORKERS))))
    results = {name: result for part in parts for name, result in part.items()}
    text = json.dumps({name: results[name] for name in names if name in results}, separators=(",", ":"))
    Path(target).write_bytes(zstandard.compress(text.encode(), 19))
    print(len(results), "of", len(names), "cases")


if __name__ == "__main__":
    work(json.load(sys.stdin)) if sys.argv[1:] == ["--worker"] else main(*sys.argv[1:])
