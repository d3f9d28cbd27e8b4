"""The code of modules that CUDA 11's runtime loads is taken from what the program registered."""

import re
import subprocess
from pathlib import Path

import pytest

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.recorder import session
from zluda_trace.tracer.recorder.hooking import find_functions
from zluda_trace.tracer.recorder.options import Options


def record(built, *flags):
    """Files 0 and 1 have a kernel of the same name, and so has a module that nothing registered."""
    program, source = Path("program").absolute(), Path(__file__).with_name("runtime11.c")
    linking = [f"-L{built}", "-l:libcuda.so.1", f"-Wl,-rpath={built}"]
    subprocess.run(["cc", *flags, source, "-o", program, *linking], check=True)
    summary = session.record(
        [str(program), "1", "foreign", "0", "2"], Path("trace.db"), Options(), force=True
    )
    with Trace("trace.db") as trace:
        modules = list(trace.scan(r.Module))
        files = [each.ptx and re.search(rb"// file (\d)", trace.image(each.ptx))[1] for each in modules]
    return summary, modules, files


def test_each_module_gets_its_own_code_or_none(client, built):
    summary, modules, files = record(built)
    assert files == [b"1", None, b"0", b"2"]
    assert "private interface" in modules[1].detail["note"]
    assert "lacks the code of 1 kernel:" in summary.notes[-1]
    assert find_functions(Path("program")).cuda == 11


@pytest.mark.parametrize("position", ["-pie", "-no-pie"])
def test_a_stripped_program_has_the_code_that_names_tell_apart(client, built, position):
    summary, _, files = record(built, "-s", position)
    assert files == [None, None, None, b"2"]
    assert "lacks the code of 3 kernels:" in summary.notes[-1]
