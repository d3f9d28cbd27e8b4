"""The code of modules that CUDA 11's runtime loads is taken from what the program registered."""

import re
import subprocess
from pathlib import Path

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.recorder.hooking import find_functions


def test_each_module_gets_its_own_code_or_none(record, built, tmp_path):
    """Files 0 and 1 have a kernel of the same name, and so has a module that nothing registered."""
    program, source = tmp_path / "program", Path(__file__).with_name("runtime11.c")
    linking = [f"-L{built}", "-l:libcuda.so.1", f"-Wl,-rpath={built}"]
    subprocess.run(["cc", source, "-o", program, *linking], check=True)
    trace = record(command=[str(program), "1", "foreign", "0", "2"])

    modules = list(trace.scan(r.Module))
    files = [module.ptx and re.search(rb"// file (\d)", trace.image(module.ptx))[1] for module in modules]
    assert files == [b"1", None, b"0", b"2"]
    assert "private interface" in modules[1].detail["note"]
    assert find_functions(program).cuda == 11
