"""A program that is linked against CUDA 11's libraries, by their sonames and symbol versions."""

import struct
import subprocess
from pathlib import Path

from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.tracer.recorder.hooking import find_functions


def test_its_signatures_and_structures_are_served(cli, tmp_path):
    folder, program = build_stubs().folder, tmp_path / "program"
    libraries = [folder / name for name in ("libcudart.so.11.0", "libcublas.so.11")]
    source = Path(__file__).with_name("programs") / "cuda11.c"
    subprocess.run(["cc", source, *libraries, "-Wl,--allow-shlib-undefined", "-o", program], check=True)
    done = cli("run", "--backend", "cpu", program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_each_served_runtime_is_recorded_with_its_own_signatures():
    assert [find_functions(build_stubs().runtimes[cuda]).cuda for cuda in (11, 12, 13)] == [11, 12, 13]


def test_its_texture_and_surface_references_read_what_the_drivers_read_on_an_h100(cli, tmp_path):
    source, program = Path(__file__).with_name("programs") / "references11.c", tmp_path / "program"
    runtime = build_stubs().folder / "libcudart.so.11.0"
    subprocess.run(["cc", "-w", source, runtime, "-Wl,--allow-shlib-undefined", "-o", program], check=True)
    done = cli("run", "--backend", "cpu", program)
    lines, on_card = done.stdout.splitlines(), source.with_name("legacy.txt").read_text().splitlines()
    *textures, surface = (line for line in lines if ": " in line)
    assert len(textures) == 6 and [line for line in textures if line not in on_card] == [], done.stderr
    assert surface.split()[1:] == [f"{int.from_bytes(struct.pack('>f', 9 * i)):x}" for i in range(8)]
    # The header's errors for an unknown texture, an unknown surface, no binding and a bad address or pitch.
    errors = [int(line.split()[-1]) for line in lines if " -> " in line and not line.endswith(" 0")]
    assert errors == [18, 37, 19, 18, 1, 1, 37, 19]
