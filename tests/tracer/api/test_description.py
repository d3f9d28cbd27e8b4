"""The tables against the compiler, the overlays against the tables, and the typed view."""

import re
import subprocess
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES, find, function, library
from zluda_trace.tracer.api.display import as_json, format_call, status_name
from zluda_trace.tracer.api.libraries import CUDA_VERSIONS
from zluda_trace.tracer.api.model import ROLES
from zluda_trace.tracer.api.plan import plan
from zluda_trace.tracer.format.arguments import Arguments


@pytest.mark.parametrize("name", LIBRARIES)
def test_every_function_has_a_plan_and_every_overlay_clause_a_use(name):
    described = library(name)
    functions = [
        described.function(export, cuda) for cuda in CUDA_VERSIONS for export in described.exports(cuda)
    ]
    assert all(plan(found) and found.role in ROLES for found in functions)
    for rule in described.overlay.rules:
        matched = [f for f in functions if rule.functions.match(f.base) or rule.functions.match(f.name)]
        assert matched, rule
        known = {"role"}.union(*(found.param | found.slot for found in matched))
        for clause in rule.clauses:
            assert any(fnmatchcase(have, wanted) for have in known for wanted in clause.names), clause
    identity = described.identity
    if described.status:
        assert {identity.unsupported, identity.invalid, identity.broken} <= set(described.status.members)


def test_layouts_and_constants_are_the_compilers(nvcc, tmp_path):
    lines = ["#include <cuda.h>", "#include <cuda_runtime.h>", "#include <stddef.h>"]
    types = {
        "driver": "CUDA_MEMCPY3D CUlaunchConfig CUDA_TEXTURE_DESC CUDA_KERNEL_NODE_PARAMS CUmemAccessDesc",
        "runtime": "cudaMemcpy3DParms cudaLaunchConfig_t cudaKernelNodeParams cudaResourceDesc dim3",
    }
    for owner, names in types.items():
        for name in names.split():
            type_ = library(owner).type(name)
            lines.append(f"static_assert(sizeof({name}) == {type_.size});")
            lines += [
                f"static_assert(offsetof({name}, {f.name}) == {f.offset});" for f in type_.fields.values()
            ]
        for name, value in library(owner).status.members.items():
            if value in (1, 2, 201, 400, 700, 719, 801, 999):
                lines.append(f"static_assert({name} == {value});")
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    done = subprocess.run([nvcc, "-c", "check.cpp"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_function_of_the_installed_driver_header_is_described(nvcc, tmp_path):
    (tmp_path / "driver.c").write_text("#include <cuda.h>")
    header = subprocess.check_output([nvcc, "-E", "driver.c"], cwd=tmp_path, text=True)
    declared = set(re.findall(r"CUresult\s+(cu\w+)\(", header))
    assert len(declared) > 400
    assert declared <= set(library("driver").exports())


def test_names():
    copy, gemm = function("cuMemcpyHtoDAsync_v2_ptsz"), function("cublasSgemm_v2_64")
    assert (copy.base, copy.per_thread, copy.stream, copy.role) == ("cuMemcpyHtoDAsync", True, 3, "transfer")
    assert (gemm.base, gemm.per_thread, gemm.stream, gemm.role) == ("cublasSgemm", False, None, "compute")
    assert [gemm.param[name].space for name in ("m", "alpha", "A")] == ["value", "either", "device"]
    assert find("cuNothing") is find("CUresult") is find("cudaError_t") is None


def test_the_signature_is_chosen_by_the_arguments():
    for cuda, where in ((12, {"device": 1}), (13, {"location": {"id": 1}})):
        arguments = Call.build(function("cudaMemAdvise", cuda), **where).arguments
        assert Call.bind("cudaMemAdvise", arguments).function.cuda[0] == cuda


def test_handles_are_mapped_in_words_arrays_and_structures():
    def shifted(kind, handle):
        return handle + {"CUgraph": 100, "CUgraphNode": 200, "CUfunc": 300}.get(kind, 0)

    values = {"hGraph": 1, "dependencies": [2, 3], "numDependencies": 2, "nodeParams": {"func": 4}}
    call = Call.build("cuGraphAddKernelNode_v2", **values)
    call.map_handles(shifted)
    assert (call["hGraph"], call["dependencies"], call["nodeParams"].func) == (101, [202, 203], 304)


def test_an_out_value_needs_a_pointer():
    call = Call.build("cuMemGetInfo_v2", free=None)
    call.set("free", 1), call.set("total", 2)
    assert (call.output("free"), call.output("total")) == (None, 2)


def test_display():
    call = Call.build("cuMemHostAlloc", bytesize=64, Flags=3)
    call.set("pp", 0x1000)
    assert format_call("cuMemHostAlloc", call.arguments, {0x1000: "buffer 1"}.get) == (
        "cuMemHostAlloc(pp=→0x1000 (buffer 1), bytesize=64, "
        "Flags=CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)"
    )
    gemm = Call.build("cublasSgemm_v2", transa=1, m=-4, alpha=0.1, beta=float("nan"), A=0x70).arguments
    shown = as_json("cublasSgemm_v2", gemm)
    expected = {"transa": "CUBLAS_OP_T", "m": -4, "alpha": 0.1, "beta": "nan", "A": "0x70", "B": None}
    assert {name: shown[name] for name in expected} == expected
    assert status_name("cudaMalloc", 2) == "cudaErrorMemoryAllocation"
    assert format_call("cuSecret", Arguments([255])) == "cuSecret(arg0=0xff)"


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_arguments_can_be_shown(data):
    owner = library(data.draw(st.sampled_from(["driver", "runtime", "cublas", "cublaslt"])))
    described = owner.function(data.draw(st.sampled_from(owner.exports())))
    words = data.draw(
        st.lists(st.integers(0, 2**64 - 1), min_size=max(len(described.params) - 1, 0), max_size=30)
    )
    sizes = {slot.name: data.draw(st.sampled_from([slot.type.size, 1, 7])) for slot in described.pointees}
    side = {
        name: data.draw(st.binary(min_size=8, max_size=8)) * -(-size // 8) for name, size in sizes.items()
    }
    side = {name: raw[: sizes[name]] for name, raw in side.items()}
    assert format_call(described.name, Arguments(words, side, side)).startswith(described.name)
