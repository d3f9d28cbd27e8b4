"""The C marshaller and the native layout, against calls that a C compiler makes and takes."""

import ctypes
import mmap
import struct
from pathlib import Path

import pytest

from zluda_trace.common.native import build_library
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant, function
from zluda_trace.tracer.api.layout import invoke
from zluda_trace.tracer.api.plan import MARSHAL_SOURCE, plan
from zluda_trace.tracer.format.arguments import Arguments


class Probe:
    def __init__(self):
        sources = [Path(__file__).with_name("probe.c"), MARSHAL_SOURCE]
        self.native = ctypes.CDLL(str(build_library("libprobe.so", sources)))

    def hooked(self, export, make_call):
        described = function(export)
        table = ctypes.create_string_buffer(plan(described))
        ctypes.c_void_p.in_dll(self.native, "plan").value = ctypes.addressof(table)
        make_call()
        size = ctypes.c_size_t.in_dll(self.native, "blob_size").value
        blob = bytes((ctypes.c_char * size).in_dll(self.native, "blob"))
        return Call(described, Arguments.decode(blob, described.slots))

    def marshal(self, export, *values, result=0, capacity=4096):
        """For a function whose parameters are all integers and pointers."""
        words = [value if isinstance(value, int) else ctypes.addressof(value) for value in values] + [0] * 6
        frame = (ctypes.c_uint64 * 64)(*words[:6], *[0] * 8, *words[6:])
        sizes = ctypes.c_uint64(result), ctypes.c_size_t(capacity)
        return self.hooked(export, lambda: self.native.marshal(frame, *sizes))

    def invoke(self, name, call, **options):
        status = invoke(call, ctypes.cast(self.native[name], ctypes.c_void_p).value, **options)
        return status, (ctypes.c_char * 256).in_dll(self.native, "seen").value.decode()


@pytest.fixture(scope="module")
def probe():
    return Probe()


@pytest.fixture
def cliff():
    """The address at which readable memory, full of `A`, ends and memory like a device's begins."""
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    memory.write(b"A" * len(memory))
    edge = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge), mmap.PAGESIZE, 0) == 0
    yield edge


def text(value):
    return ctypes.create_string_buffer(value)


def test_structures_in_registers_and_words_on_the_stack(probe):
    func, grid, block, args, shared, stream = probe.hooked(
        "cudaLaunchKernel", probe.native.call_launch
    ).values()
    assert (func, args, shared, stream) == (0x10, 0x20, 48, 0x30)
    assert [*grid.values(), *block.values()] == [1, 2, 3, 4, 5, 6]


def test_structures_on_the_stack(probe):
    to, value, extent = probe.hooked("cudaMemset3D", probe.native.call_memset3d).values()
    assert (to.ptr, to.ysize, value, extent.to_dict()) == (
        0x1000,
        7,
        -1,
        {"width": 9, "height": 8, "depth": 7},
    )


def test_floats(probe):
    assert probe.hooked("cuTexRefSetMipmapLevelClamp", probe.native.call_clamp).values() == [0x40, 0.5, -2.0]


def test_the_unused_half_of_a_register_is_dropped(probe):
    assert probe.marshal("cudaSetDevice", 0xDEAD_0000_0003).arguments.words == [3]


def test_outputs_are_stored_only_on_success(probe):
    arguments = "cuMemAlloc_v2", ctypes.c_uint64(0x7000), 64
    assert probe.marshal(*arguments).output("dptr") == 0x7000
    assert probe.marshal(*arguments, result=2).arguments.outputs == {}


def test_strings(probe):
    assert probe.marshal("cuModuleGetFunction", 0, 1, text(b"saxpy"))["name"] == "saxpy"
    assert probe.marshal("cuDeviceGetName", text(b"a long name"), 6, 0).output("name") == "a long"
    assert probe.marshal("cuGetErrorName", 2, ctypes.c_char_p(b"two")).output("*pStr") == "two"
    options = (ctypes.c_char_p * 2)(b"-G", b"-lineinfo")
    assert probe.marshal("nvrtcCompileProgram", 1, 2, options)["options"] == ["-G", "-lineinfo"]
    returned = text(b"no error")
    assert (
        probe.marshal("cudaGetErrorString", 0, result=ctypes.addressof(returned)).output("return")
        == "no error"
    )


def test_the_host_scalars_of_a_variant_pack(probe):
    scalar = ctypes.c_uint64(0x3E800000)
    pointers = (ctypes.c_uint64 * 3)(1 << 46, ctypes.addressof(scalar), 0)
    as_pointers, as_integers = (
        probe.marshal("cudnnBackendSetAttribute", 1, 1001, n, 3, pointers) for n in (6, 3)
    )
    assert as_pointers.input("arrayOfElements.*") == [ctypes.addressof(scalar), 0x3E800000]
    assert as_integers.input("arrayOfElements.*") is None


def test_a_pointer_behind_a_pointer(probe):
    attributes = text(struct.pack("<i4x3I52x", 4, 2, 1, 1) * 2)
    config = text(struct.pack("<7I4xQQI4x", *[1] * 7, 0, ctypes.addressof(attributes), 2))
    found = probe.marshal("cuLaunchKernelEx", config, 1, 0, 0).input("config.attrs")
    assert [attribute.value.clusterDim.x for attribute in found] == [2, 2]


@pytest.mark.parametrize(("name", "size"), [("IS_MANAGED", 4), ("DEVICE_POINTER", 8)])
def test_a_size_that_goes_by_an_attribute(probe, name, size):
    call = probe.marshal(
        "cuPointerGetAttribute", text(bytes(16)), constant(f"CU_POINTER_ATTRIBUTE_{name}"), 1
    )
    assert len(call.output("data")) == size


def test_a_scalar_is_stored_only_where_the_host_can_read_it(probe, cliff):
    assert probe.marshal("cublasSscal_v2", 1, 8, ctypes.c_float(1.5), cliff, 1).input("alpha") == 1.5
    on_device = probe.marshal("cublasSscal_v2", 1, 8, cliff, cliff, 1)
    assert (on_device["alpha"], on_device.input("alpha")) == (cliff, None)


@pytest.mark.parametrize("address", [0, 8, 1 << 47, 2**64 - 1])
def test_a_bad_pointer_is_left_out(probe, address):
    for export in ("cuModuleGetFunction", "cuLaunchKernelEx", "nvrtcCompileProgram", "cuGraphGetNodes"):
        arguments = probe.marshal(export, address, address, address).arguments
        assert not any((arguments.inputs | arguments.outputs).values())


def test_reading_stops_where_memory_does(probe, cliff):
    assert probe.marshal("cuModuleGetFunction", 0, 1, cliff - 3)["name"] == "AAA"
    assert probe.marshal("cudaSetValidDevices", cliff - 8, 100)["device_arr"] == [0x41414141] * 2


@pytest.mark.parametrize("count", [200, 2**31 - 1])
def test_what_does_not_fit_is_left_out(probe, cliff, count):
    assert probe.marshal("cudaSetValidDevices", cliff - 4096, count, capacity=512).arguments.inputs == {}


@pytest.mark.parametrize(
    ("name", "export", "values", "expected"),
    [
        (
            "real_memset3d",
            "cudaMemset3D",
            {"pitchedDevPtr": {"ysize": 7}, "value": -1, "extent": (1, 2, 3)},
            (0, "(nil) 7 -1 3"),
        ),
        (
            "real_clamp",
            "cuTexRefSetMipmapLevelClamp",
            {"hTexRef": 0x40, "minMipmapLevelClamp": 0.5, "maxMipmapLevelClamp": -2},
            (1, "0x40 0.5 -2"),
        ),
        (
            "real_compile",
            "nvrtcCompileProgram",
            {"prog": 1, "numOptions": 2, "options": ["-G", "-w"]},
            (0, "0x1 2 -G -w"),
        ),
        (
            "real_launch_ex",
            "cuLaunchKernelEx",
            {
                "config": {"gridDimX": 9, "attrs": 0xBAD, "numAttrs": 1},
                "config.attrs": [{"id": 4, "value": {"clusterDim": (2, 1, 1)}}],
            },
            (0, "9 4 2"),
        ),
    ],
)
def test_a_native_function_gets_the_inputs(probe, name, export, values, expected):
    assert probe.invoke(name, Call.build(export, **values)) == expected


def test_outputs_come_back_from_a_native_function(probe):
    calls = {
        "real_get_nodes": Call.build("cuGraphGetNodes", hGraph=10, numNodes=5),
        "real_error_name": Call.build("cuGetErrorName", error=2),
        "real_format": Call.build("cudaCreateChannelDesc", x=8, w=32, f=2),
    }
    for name, call in calls.items():
        probe.invoke(name, call)
    assert calls["real_get_nodes"].output("nodes") == [11, 12]
    assert calls["real_error_name"].output("*pStr") == "two"
    assert list(calls["real_format"].output("return").values()) == [8, 0, 0, 32, 2]


def test_a_recorded_host_address_is_never_passed_on(probe):
    upload = Call.build("cuMemcpyHtoD_v2", dstDevice=1, srcHost=0xBAD, ByteCount=4)
    with pytest.raises(ValueError, match="srcHost"):
        probe.invoke("real_clamp", upload)
    with pytest.raises(ValueError, match="pCopy"):
        probe.invoke("real_clamp", Call.build("cuMemcpy2D_v2", pCopy={"dstHost": 0xBAD}))
    assert probe.invoke("real_clamp", upload, buffers={"srcHost": b"data"})[0] == 1
