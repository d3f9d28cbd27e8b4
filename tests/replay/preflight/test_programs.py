"""`check`, `compile` and `cache warm` on programs, and on code as people ship it."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest
import zstandard

from tests.toolkit import toolkit_of
from zluda_trace.common.errors import UserError
from zluda_trace.replay.preflight.check import check
from zluda_trace.tracer.images.dependencies import dependencies
from zluda_trace.tracer.images.elf import Elf

MIXED = Path(__file__).with_name("mixed.ptx")


def build(folder, name, source, *flags):
    (path := folder / name).parent.mkdir(exist_ok=True)
    kind = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}"] if ".so" in name else []
    command = ["cc", "-x", "c", "-", "-x", "none", "-o", name, *kind, "-Wl,--no-as-needed", *flags]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return path


def whats(report):
    return [(blocker.kind, blocker.what) for blocker in report.blockers]


MAIN = "int main() {}"
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"


@pytest.mark.parametrize("environment", ["", "second"])
@pytest.mark.parametrize("path", [RPATH + "$ORIGIN/first", RUNPATH + "${ORIGIN}/first", RUNPATH + "/absent"])
def test_libraries_are_found_where_the_loader_finds_them(tmp_path, monkeypatch, path, environment):
    for folder in ("first", "second"):
        build(tmp_path, f"{folder}/libinner.so", "")
        build(tmp_path, f"{folder}/libouter.so", "", f"-L{folder}", "-linner")
    app = build(tmp_path, "app", MAIN, "-Lfirst", "-louter", "-Wl,-rpath-link,first", path)
    monkeypatch.setenv("LD_LIBRARY_PATH", environment and str(tmp_path / environment))
    listed = subprocess.run(["ldd", app], capture_output=True, text=True).stdout
    pairs = (line.split(" => ") for line in listed.splitlines() if " => " in line)
    expected = {name.strip(): Path(at.split()[0]).resolve() if "/" in at else None for name, at in pairs}
    (link := tmp_path / "first" / "link").symlink_to(app)
    found = {each.name: each.path and each.path.resolve() for each in dependencies(Elf.open(link), link)}
    assert {name: at for name, at in found.items() if not name.startswith("ld-linux")} == expected


def test_a_librarys_kernels_count_and_a_missing_library_is_no_pass(nvcc, cli, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    flags = ["-shared", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=sm_80"]
    subprocess.run([nvcc, *flags, "k.cu", "-o", "lib/libk.so"], cwd=tmp_path, check=True)
    app = build(tmp_path, "app", MAIN, "-Llib", "-lk", RUNPATH + "$ORIGIN/lib")
    assert [(blocker.kind, blocker.kernels) for blocker in check(app, "cpu").blockers] == [
        ("no-ptx", ["k(int*)"])
    ]
    (tmp_path / "lib/libk.so").unlink()
    done = cli("check", app, "--backend", "cpu")
    assert done.returncode == 3
    assert "libk.so was not found" in done.stdout
    assert "not all could be checked" in done.stdout


def test_imports_that_run_cannot_serve_and_code_that_is_loaded_later(tmp_path):
    build(tmp_path, "libcuda.so.1", "void cuModuleLoadData() {} void cuFromTheFuture() {}")
    build(tmp_path, "libcudart.so.10.2", "")
    build(tmp_path, "libown.so", "void cuOwn() {}")
    calls = "void cuModuleLoadData(), cuFromTheFuture(), cuOwn();"
    source = calls + "int main() { cuModuleLoadData(); cuFromTheFuture(); cuOwn(); }"
    app = build(tmp_path, "app", source, "libcuda.so.1", "libcudart.so.10.2", "libown.so", RPATH + "$ORIGIN")
    assert whats(check(app, "cpu")) == [
        ("call", "cuFromTheFuture is not implemented"),
        ("call", "libcudart.so.10.2 is not served by `run`, which has version 11 and 12 and 13"),
        ("unchecked", "the code that it loads with cuModuleLoadData as it runs was not checked"),
    ]


def test_relocatable_device_code_is_one_module(nvcc, cli, tmp_path):
    (tmp_path / "a.cu").write_text(
        "__device__ int twice(int x) { return 2 * x; } __constant__ int base = 20;"
    )
    (tmp_path / "b.cu").write_text(
        "#include <cooperative_groups.h>\n"
        "extern __device__ int twice(int); extern __constant__ int base;\n"
        "__global__ void k(int *p) { *p = twice(base); cooperative_groups::this_grid().sync(); }\n"
        "int main() { k<<<1, 1>>>(0); }"
    )
    flags = ["-rdc=true", "-arch=sm_80", "-lcudadevrt"]
    subprocess.run([nvcc, *flags, "a.cu", "b.cu", "-o", "app"], cwd=tmp_path, check=True)
    report = check(tmp_path / "app", "hip")
    assert (whats(report), report.kernels) == ([], 1)
    for command in (["compile", "-o", tmp_path / "out"], ["cache", "warm"]):
        done = cli(*command, tmp_path / "app", "--arch", "sm_90", "--json")
        assert (done.returncode, json.loads(done.stdout)["compiled"]) == (0, 1)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("k.ptx.zst", lambda text: zstandard.compress(text.encode())),
        ("kernel", lambda text: gzip.compress(text.encode())),
        ("k.txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
)
def test_ptx_saved_another_way(tmp_path, name, save):
    (tmp_path / name).write_bytes(save(MIXED.read_text()))
    assert check(tmp_path / name, "cpu").blockers == check(MIXED, "cpu").blockers


@pytest.mark.parametrize("name", ["k.ptx", "k.txt"])
def test_utf16_is_named(tmp_path, name):
    (tmp_path / name).write_text(MIXED.read_text(), "utf-16")
    with pytest.raises(UserError, match="UTF-16") as raised:
        check(tmp_path / name, "cpu")
    assert "SQLite" not in str(raised.value)


def test_ptx_that_is_cut_short_does_not_pass(cli, tmp_path):
    head = ".version 8.0\n.target sm_80\n.address_size 64\n"
    (path := tmp_path / "k.ptx").write_text(head + ".entry a() { ret; }\n.entry b() { re")
    assert whats(check(path, "cpu")) == [("module", "a brace is never closed: the text is cut short")]
    assert cli("compile", path, "--arch", "cpu", "-o", tmp_path / "out").returncode == 3


def test_the_ptx_is_the_one_that_run_would_pick(nvcc, tmp_path):
    """Two of three modules need compute capability 12.0, so the third is taken for that too."""
    ptx = ".version 8.7\n.target sm_{0}\n.address_size 64\n.visible .entry for_{0}() {{ frobnicate; }}"

    def fatbin(*targets):
        for target in targets:
            (tmp_path / f"{target}.ptx").write_text(ptx.format(target))
        images = [f"--image3=kind=ptx,sm={target},file={target}.ptx" for target in targets]
        subprocess.run(
            [toolkit_of(nvcc) / "bin/fatbinary", "--create=one", *images], cwd=tmp_path, check=True
        )
        return (tmp_path / "one").read_bytes()

    (tmp_path / "all.fatbin").write_bytes(fatbin("80", "120") + 2 * fatbin("120") + fatbin("90a"))
    found = {each.kind: each.kernels for each in check(tmp_path / "all.fatbin", "cpu").blockers}
    assert found == {"instruction": ["for_120"], "no-ptx": ["for_90a"]}
