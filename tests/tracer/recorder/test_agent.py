"""The agent against outside facts: CUDA's headers, the real libraries' exports, and the format's hash."""

import ctypes
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from zluda_trace.tracer import agent
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.libraries import LIBRARIES
from zluda_trace.tracer.format.pages import hash_pages, page_count
from zluda_trace.tracer.recorder.hooking import find_functions
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device


def test_structures_match_the_header(cuda_headers):
    source = Path(__file__).with_name("abi.c")
    subprocess.run(["cc", "-fsyntax-only", f"-I{cuda_headers}", f"-I{agent.FOLDER}", source], check=True)


def test_every_function_that_the_agent_names_exists():
    source = "".join(path.read_text() for path in agent.FOLDER.rglob("*.[ch]"))
    exports = [
        name for owner in ("driver", "runtime", "nvrtc", "nvjitlink") for name in library(owner).exports()
    ]
    named = re.findall(r'\{"(\w+\*?)", \w+[,}]', source) + re.findall(r"X\((cu\w+)\)", source)
    assert len(named) > 150
    missing = [name for name in named if not any(re.fullmatch(name.replace("*", ".*"), e) for e in exports)]
    assert missing == []


def real_library(name, cuda_headers):
    soname = LIBRARIES[name].sonames[13]
    if found := next(cuda_headers.parent.glob(f"lib*/{soname}"), None):
        return found
    try:
        ctypes.CDLL(soname)
    except OSError:
        pytest.skip(f"{soname} is not on this machine")
    return Path(re.search(rf"/\S*/{LIBRARIES[name].stem}\.so\S*", Path("/proc/self/maps").read_text())[0])


@pytest.mark.parametrize("name", ["driver", "runtime", "cublas", "cublaslt"])
def test_every_export_of_the_real_library_is_hooked(name, cuda_headers, record, monkeypatch):
    path = real_library(name, cuda_headers)
    with path.open("rb") as file:
        exported = {
            symbol["st_value"]
            for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC"
            and symbol["st_shndx"] != "SHN_UNDEF"
            and symbol.name.lstrip("_").startswith(
                "cuda" if name == "runtime" else "cu" if name == "driver" else "cublas"
            )
        }
    assert len(exported) > 30
    assert exported == {symbol.offset for symbol in find_functions(path).functions.values()}
    monkeypatch.setenv("DRIVER", str(path))
    trace = record("load")
    assert trace.meta["exit_status"] == 0
    assert str(path.resolve()) in [each["path"] for each in trace.meta["machine"]["libraries"]]
    assert trace.meta["unhooked"] == []


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_hash_kernel_computes_the_formats_hash(backend):
    device = open_device(DeviceChoice(backend))
    data = bytearray(np.random.default_rng(1).bytes(1 << 20))
    data[70 * 4096 : 70 * 4096 + 8] = struct.pack("<Q", 0x7F12_0000_0040)
    extents = [(0, 130 * 4096), (600_001, 9000), (700_008, 4096), (800_000, 3), (900_000, 4100)]
    memory, table, hashes, marks = (device.map(size) for size in (len(data), 4096, 4096, 4096))
    firsts = np.cumsum([0, *(page_count(size) for _, size in extents)]).tolist()
    expected = np.concatenate([hash_pages(data[start : start + size]) for start, size in extents])
    spans = [
        (memory + start, size, hashes + 8 * first, marks + 64 * index, first)
        for index, ((start, size), first) in enumerate(zip(extents, firsts, strict=False))
    ]
    device.write(memory, data)
    device.write(table, np.array(spans, np.uint64).tobytes())
    device.write(hashes, expected[:64].tobytes())  # the first group is unchanged
    parameters = struct.pack("<Q7I", table, len(spans), firsts[-1], 9, 0x7F10, 4, 0x8000_0001, 0)
    device.load(Program(agent.HASH_KERNEL.read_text())).launch(
        "hash_pages", Launch((3, 1, 1), (64, 1, 1), parameters)
    )
    assert device.read(hashes, expected.nbytes) == expected.tobytes()
    assert struct.unpack("<6I", device.read(marks, 24)) == (0, 0, 9, 9, 9, 0)
    device.close()
