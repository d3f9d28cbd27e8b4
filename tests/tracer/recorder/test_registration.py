"""The code of modules that CUDA 11's runtime loads is taken from what the program registered."""

import re
import subprocess
from pathlib import Path

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.recorder import session
from zluda_trace.tracer.recorder.hooking import find_functions
from zluda_trace.tracer.recorder.options import Options


def test_each_module_gets_its_own_code_or_none(client, built, request):
    """Files 0 and 1 have a kernel of the same name, and so has a module that nothing registered."""
    program, source = Path("program").absolute(), Path(__file__).with_name("runtime11.c")
    linking = [f"-L{built}", "-l:libcuda.so.1", f"-Wl,-rpath={built}"]
    subprocess.run(["cc", source, "-o", program, *linking], check=True)
    summary = session.record(
        [str(program), "1", "foreign", "0", "2"], Path("trace.db"), Options(), force=True
    )
    trace = Trace("trace.db")
    request.addfinalizer(trace.close)

    modules = list(trace.scan(r.Module))
    files = [module.ptx and re.search(rb"// file (\d)", trace.image(module.ptx))[1] for module in modules]
    assert files == [b"1", None, b"0", b"2"]
    assert "private interface" in modules[1].detail["note"]
    assert "lacks the code of 1 kernel:" in summary.notes[-1]
    assert find_functions(program).cuda == 11
