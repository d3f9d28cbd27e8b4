"""Reading what nvcc makes, choosing among it, and surviving damage to it."""

import random
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.toolkit import toolkit_of
from zluda_trace.common import ptx
from zluda_trace.common.ptx.architecture import ptx_architecture
from zluda_trace.common.ptx.linker import link
from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.tracer.images import fatbin
from zluda_trace.tracer.images.code import choose, images_in
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.images.errors import ImageError

KERNEL = "_Z4markIfEvPT_c4Pair"
BOTH = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in ("80", "90a")]
BUILDS = {
    "zstd": ["-c", *BOTH, "-Xfatbin=-compress-all"],
    "lz4": ["-fatbin", "-arch=sm_80", "--compress-mode=speed", "-Xfatbin=-compress-all"],
    "older": ["-fatbin", "-gencode=arch=compute_80,code=[sm_90,compute_80]", "--no-compress"],
    "bare": ["-fatbin", "-gencode=arch=compute_90,code=sm_90"],
    "lines": ["-cubin", "-arch=sm_90", "-lineinfo"],
}


@pytest.fixture(scope="module")
def images(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for name, options in BUILDS.items():
        subprocess.run(
            [nvcc, *options, Path(__file__).with_name("images.cu"), "-o", folder / name], check=True
        )
    return {name: bytes(next(images_in(folder / name))) for name in BUILDS}


@pytest.mark.parametrize(
    ("build", "capability", "target", "note"),
    [
        ("zstd", 80, "sm_80", ""),
        ("zstd", 89, "sm_80", ""),
        ("zstd", 90, "sm_90a", ""),
        ("zstd", 120, "sm_80", ""),
        ("zstd", None, "sm_90a", ""),
        ("zstd", 75, "sm_80", "nothing in the fatbin is for sm_75: this PTX is for sm_80"),
        ("lz4", 86, "sm_80", ""),
        ("older", 90, "sm_80", "no PTX matches the sm_90 code that ran: this is for sm_80"),
        ("lines", 90, "sm_90", ""),
        ("bare", 90, "None", "the fatbin has no PTX, only machine code for sm_90"),
    ],
)
def test_the_ptx_matches_the_code_that_ran(images, build, capability, target, note):
    code = choose(images[build], capability)
    assert (str(ptx_architecture(code.ptx or b"")), code.note) == (target, note)


def test_the_builds_are_compressed_as_their_names_say(images):
    for build, bit in (("zstd", 0x8000), ("lz4", 0x2000)):
        flags = [struct.unpack_from("<Q", entry.stored, 40)[0] for entry in fatbin.entries(images[build])]
        assert {flag & bit for flag in flags} == {bit}


def test_only_the_code_for_one_gpu_is_kept(images):
    kept = fatbin.entries(choose(images["zstd"], 86).binary)
    assert sorted((entry.kind, str(entry.architecture)) for entry in kept) == [
        ("cubin", "sm_80"),
        ("ptx", "sm_80"),
    ]


def test_a_cubin_and_its_ptx_tell_the_same(images):
    code = choose(images["zstd"], 90)
    for outline in (code.outline, PtxOutline(code.ptx)):
        assert list(outline.kernels) == [KERNEL]
        assert outline.parameters(KERNEL) == [(0, 8), (8, 1), (16, 16)]
        assert (sorted(outline.variables), outline.managed) == (["managed", "plain", "scale"], {"managed"})
    assert code.outline.architecture.number == 90


def test_a_pointers_alignment_is_not_the_parameters():
    outline = PtxOutline(
        b".entry k(.param .u8 a, .param .u64 .ptr .global .align 1 b, .param .align 16 .b8 c[3]) {}"
    )
    assert outline.parameters("k") == [(0, 1), (8, 8), (16, 3)]


def test_demangling():
    assert demangle(KERNEL) == "void mark<float>(float*, char, Pair)"
    assert [demangle(name) for name in ("f", "_Z", "_Z99x")] == ["f", "_Z", "_Z99x"]


def test_a_name_that_doubles_at_each_step_is_left_as_it_is_once_it_is_too_long():
    def doubling(steps):
        return "_Z1f1PIiiE" + "".join(
            f"S_IS{np.base_repr(n, 36)}_S{np.base_repr(n, 36)}_E" for n in range(steps)
        )

    assert demangle(doubling(1)) == "f(P<int, int>, P<P<int, int>, P<int, int>>)"
    assert demangle(doubling(60)) == doubling(60)
    assert demangle(doubling(12)).count("int") == 2**14 - 2


def test_a_name_of_over_a_thousand_characters_is_demangled():
    assert demangle("_Z1f" + "i" * 1100) == f"f({', '.join(['int'] * 1100)})"


@pytest.mark.parametrize("build", BUILDS)
def test_damage_is_an_image_error_or_harmless(images, build):
    chance, refused = random.Random(build), 0
    for _ in range(400):
        data = bytearray(images[build])
        for _ in range(chance.randint(1, 6)):
            near_an_end = chance.choice(
                (chance.randrange(4, 160), -chance.randrange(1, 1500), chance.randrange(4, len(data)))
            )
            data[near_an_end] = chance.choice((0, 0xFF, chance.randrange(256)))
        try:
            outline = choose(
                bytes(data[: chance.choice((None, None, chance.randrange(len(data))))]), 90
            ).outline
            assert all(
                isinstance(name, str) for name in (*outline.kernels, *outline.variables, *outline.managed)
            )
            outline.parameters(KERNEL)
        except ImageError:
            refused += 1
    assert 100 < refused < 400


def test_a_claimed_size_is_not_believed(images):
    data = bytearray(images["lz4"])
    struct.pack_into("<Q", data, 16 + 56, 1 << 29)
    with pytest.raises(ImageError, match="impossible size"):
        choose(bytes(data), 80)


def test_a_file_with_no_device_code_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(ImageError, match=r"notes\.txt: neither PTX"):
        list(images_in(tmp_path / "notes.txt"))


def test_linked_ptx_assembles(nvcc, tmp_path):
    shared = """#include <stdio.h>
        static __device__ int own = 1;
        template <int N> __noinline__ __device__ int weak() {
            asm volatile("{ .reg .b32 t; mov.b32 t, 0;\\n}");
            return N + own++;
        }
    """
    sources = [
        """extern __device__ int total; __device__ int f(int);
        __global__ void k() { printf("a%d", total = f(weak<1>())); }""",
        '__device__ int total = 3; __device__ int f(int x) { return printf("bb%d", x) + weak<1>(); }',
    ]
    pieces = []
    for index, source in enumerate(sources):
        (tmp_path / f"{index}.cu").write_text(shared + source)
        subprocess.run([nvcc, "-rdc=true", "-lineinfo", "-ptx", f"{index}.cu"], cwd=tmp_path, check=True)
        pieces.append((tmp_path / f"{index}.ptx").read_bytes())
    (tmp_path / "all.ptx").write_bytes(link(pieces))
    subprocess.run([toolkit_of(nvcc) / "bin/ptxas", "all.ptx", "-o", "all.cubin"], cwd=tmp_path, check=True)
    sizes = choose((tmp_path / "all.cubin").read_bytes()).outline.variables
    assert sorted(size for name, size in sizes.items() if name.startswith("$str")) == [4, 5]
    assert sizes["total"] == 4


def test_an_alias_survives_linking_and_reaches_other_modules(nvcc, tmp_path):
    head = b".version 8.0\n.target sm_75\n.address_size 64\n"
    triple = b"(.param .b32 r) %s(.param .b32 x)"
    library = head + b"\n".join(
        [
            b".global .u32 a = 1, b = 2;",
            b".visible .func " + triple % b"real" + b" { st.param.b32 [r], 7; ret; }",
            b".visible .func " + triple % b"other" + b";",
            b".alias other, real;",
        ]
    )
    user = head + b"\n".join(
        [
            b".extern .func " + triple % b"other" + b";",
            b".visible .global .u32 b = 3;",
            b".visible .entry k() { .param .b32 p, q; call (p), other, (q); ret; }",
        ]
    )
    (tmp_path / "all.ptx").write_bytes(linked := link([library, user]))
    subprocess.run([toolkit_of(nvcc) / "bin/ptxas", "all.ptx", "-o", "all.cubin"], cwd=tmp_path, check=True)
    for text in (linked, library + b"\n" + user):
        module = ptx.index(text.decode())
        called = ptx.reach(module, module.kernels["k"]).functions[1:]
        assert [(function.name, function.defined) for function in called] == [("real", True)]
        values = {name: module.initial(variable).data[0] for name, variable in module.variables.items()}
        assert (values["b"], sorted(values.values())) == (3, [1, 2, 3])
