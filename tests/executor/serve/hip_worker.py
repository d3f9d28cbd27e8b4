"""A worker for `run --backend hip` on tests/translate/gpu/hip.c, whose kernels are the AMD target's IR on the
host."""

import ctypes
import os
from pathlib import Path

from tests.translate.gpu import waves
from zluda_trace.executor.serve import worker
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.devices.hip.runtime import Hip
from zluda_trace.translate.library import function_address

ARCH = waves.PREFIX + "gfx1100"


def run_kernels_on_the_host(assign=setattr):
    folder = Path(os.environ["ROCM_PATH"], f"worker-{os.getpid()}")
    folder.mkdir()
    host = waves.Waves(folder, 32)
    hip = ctypes.CDLL(str(folder.with_name("lib") / "libamdhip64.so.7"))
    ctypes.c_void_p.in_dll(hip, "run_kernel").value = function_address(host.library.run)
    waves.TARGETS[ARCH], waves.FAST_TARGETS[ARCH] = waves.IrTarget, waves.FastIrTarget
    assign(Hip, "load_kernel", host.load_kernel)
    assign(Hip, "unload_kernel", host.unload_kernel)
    start = TranslatingDevice.start_translating
    assign(TranslatingDevice, "start_translating", lambda device, _: start(device, ARCH))


def main(*arguments):
    run_kernels_on_the_host()
    worker.main(*arguments)
