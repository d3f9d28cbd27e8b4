"""The handlers against the API description, and the parts that need no program."""

import itertools
import re
import weakref

import pytest

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.live import Executor
from zluda_trace.executor.model.addresses import ARENA_BYTES
from zluda_trace.executor.model.graphs import IF, ChildGraph, Condition, Conditional, Executable, Graph
from zluda_trace.executor.model.shared_events import RECORDS_BYTES, SharedRecords
from zluda_trace.executor.registry import _entries, lookup, supported
from zluda_trace.executor.runtime import forwarding
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant, function, library
from zluda_trace.tracer.api.model import base_name
from zluda_trace.translate.devices import DeviceChoice, open_device

OWN = ("driver", "runtime", "nvml")


class Unrecorded:
    """A caller that is asked for nothing but addresses."""

    pid = 4242

    def __init__(self):
        self.arenas = itertools.count(1 << 44, 2 * ARENA_BYTES)

    def reserve(self, size, alignment):
        return next(self.arenas)

    def call_driver(self, name, arguments):
        return None


@pytest.fixture(scope="module")
def device():
    opened = open_device(DeviceChoice("cpu"))
    yield opened
    opened.close()


@pytest.fixture
def ask(device):
    executor = Executor(device, Unrecorded())

    def ask(export, cuda=13, /, expected=0, **values):
        call = Call.build(function(export, cuda), **values)
        assert executor.serve(1, call, cuda) == expected
        return call

    return ask


def test_every_handler_is_for_a_real_function():
    known = {name for api in OWN for export in library(api).exports() for name in (export, base_name(export))}
    for api in OWN:
        lookup(api, "")  # Imports its handlers.
    ours = [name for name in _entries if re.match("cuda|__cuda|nvml|cu[A-Z]", name)]
    assert ours and not set(ours) - known


def test_supported():
    assert supported("driver", "cuMemcpyHtoD_v2_ptds") and supported("driver", "cuGetProcAddress_v2")
    assert not supported("driver", "cuImportExternalMemory")
    assert supported("cufft", "cufftXtExec") and not supported("cufft", "cufftXtSetCallback")
    assert not supported("no.such/library", "anything")


@pytest.mark.parametrize("cuda", [12, 13])
def test_forwarded_functions_have_the_drivers_layouts(cuda):
    def layout(described):
        slots = {slot.name.lstrip("*"): slot for slot in described.pointees if "." not in slot.name}
        return [
            (param.type.size, slot and (slot.reads, slot.writes, slot.type.size * slot.count))
            for param in described.params
            for slot in [slots.get(param.name)]
        ]

    targets = forwarding.TARGETS | forwarding.WITHOUT_CONTEXT
    outers = [function(name, cuda) for name in library("runtime").exports(cuda) if base_name(name) in targets]
    unlike = []
    for outer in (outer for outer in outers if lookup("runtime", outer.name)):
        inner = forwarding.counterpart(outer, targets[outer.base])
        if layout(inner) != layout(outer) or not supported("driver", inner.name):
            unlike.append(outer.name)
    assert len(outers) > 150 and not unlike


@pytest.mark.parametrize(
    ("export", "cuda"), [("cudaGetDeviceProperties_v2", 12), ("cudaGetDeviceProperties", 13)]
)
def test_properties_agree_with_attributes_and_nvml(ask, export, cuda):
    properties = ask(export, cuda).output("prop")
    for field, attribute in {
        "multiProcessorCount": "MultiProcessorCount",
        "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
        "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
        "concurrentManagedAccess": "ConcurrentManagedAccess",
        "memoryPoolsSupported": "MemoryPoolsSupported",
        "clusterLaunch": "ClusterLaunch",
        "maxTexture1DMipmap": "MaxTexture1DMipmappedWidth",
        "maxSurfaceCubemap": "MaxSurfaceCubemapWidth",
    }.items():
        found = ask("cudaDeviceGetAttribute", attr=constant(f"cudaDevAttr{attribute}"))
        assert found.output("value") == properties[field], field
    assert ask("cudaRuntimeGetVersion", cuda).output("runtimeVersion") // 1000 == cuda

    ask("nvmlDeviceGetCount_v2", expected=constant("NVML_ERROR_UNINITIALIZED"))
    ask("nvmlInit_v2")
    ask("nvmlDeviceGetHandleByIndex_v2", index=1, expected=constant("NVML_ERROR_INVALID_ARGUMENT"))
    bus = ask("cudaDeviceGetPCIBusId", len=32).output("pciBusId")
    gpu = ask("nvmlDeviceGetHandleByPciBusId_v2", pciBusId=bus).output("device")
    ask("nvmlDeviceGetName", device=gpu, length=3, expected=constant("NVML_ERROR_INSUFFICIENT_SIZE"))
    assert ask("nvmlDeviceGetName", device=gpu, length=256).output("name") == properties.name
    uuid = ask("nvmlDeviceGetUUID", device=gpu, length=96).output("uuid")
    assert bytes.fromhex(uuid.removeprefix("GPU-").replace("-", "")) == bytes(properties.uuid)
    assert ask("nvmlDeviceGetCudaComputeCapability", device=gpu).output("major") == properties.major
    address = ask("cudaMalloc", size=1 << 20).output("devPtr")
    memory = ask("nvmlDeviceGetMemoryInfo", device=gpu).output("memory")
    assert (memory.total, memory.used) == (properties.totalGlobalMem, 1 << 20)
    assert memory.free == ask("cudaMemGetInfo").output("free")
    processes, too_few = "nvmlDeviceGetComputeRunningProcesses_v3", constant("NVML_ERROR_INSUFFICIENT_SIZE")
    assert ask(processes, device=gpu, infoCount=0, infos=None, expected=too_few).output("infoCount") == 1
    (listed,) = ask(processes, device=gpu, infoCount=8).output("infos")
    assert (listed.pid, listed.usedGpuMemory) == (Unrecorded.pid, 1 << 20)
    assert ask("nvmlDeviceGetGraphicsRunningProcesses_v3", device=gpu, infoCount=0).output("infoCount") == 0
    ask("nvmlDeviceGetTemperature", device=gpu, expected=constant("NVML_ERROR_NOT_SUPPORTED"))
    ask("cudaFree", devPtr=address)


@pytest.mark.parametrize(
    ("prefix", "cuda", "major", "scale"),
    [
        ("cublas", 13, 13, 10_000), ("cublas", 12, 12, 10_000), ("cublas", 11, 11, 10_000),
        ("cublasLt", 12, 12, 10_000), ("cublasLt", 11, 11, 10_000),
        ("cufft", 13, 12, 1000), ("cufft", 12, 11, 1000), ("cufft", 11, 10, 1000),
        ("cusparse", 13, 12, 1000), ("cusparse", 11, 11, 1000), ("curand", 11, 10, 1000),
        ("cusolver", 13, 12, 1000), ("cusolver", 12, 11, 1000), ("cusolver", 11, 11, 1000),
        ("cudnn", 12, 9, 10_000), ("cudnn", 11, 8, 1000),
    ],
)  # fmt: skip
def test_a_library_has_the_major_version_that_the_program_linked(ask, prefix, cuda, major, scale):
    """`major` is in NVIDIA's soname, and `scale` in its header's formula."""
    parts = [ask(f"{prefix}GetProperty", cuda, type=part).output("value") for part in range(3)]
    (version,) = ask(f"{prefix}GetVersion", cuda).arguments.outputs.values()
    assert parts[0] == major
    assert int.from_bytes(version, "little") == major * scale + parts[1] * 100 + parts[2]


def test_destroyed_streams_are_not_kept_for_their_finished_tasks(device):
    thread, streams = Executor(device, Unrecorded()).thread(1), weakref.WeakSet()
    thread.activate()
    word = thread.driver("cuMemAlloc_v2", bytesize=4).output("dptr")
    for _ in range(50):
        handle = thread.driver("cuStreamCreate").output("phStream")
        streams.add(thread.stream(handle))
        thread.driver("cuStreamWriteValue32_v2", stream=handle, addr=word)
        thread.driver("cuStreamDestroy_v2", hStream=handle)
    assert len(streams) < 5


def test_a_wait_for_a_shared_event_is_not_held_up_by_later_records():
    """They may follow work that follows the wait."""
    records = SharedRecords(memoryview(bytearray(RECORDS_BYTES)), b"")
    assert records.last().is_ready(None)
    record, wait = records.record(), records.last()
    assert not wait.is_ready(None)
    for _ in range(RECORDS_BYTES):
        records.record()
    assert not wait.is_ready(None)
    record.run(None)
    assert wait.is_ready(None) and not records.last().is_ready(None)


def test_a_conditional_node_in_a_child_graph_is_refused_and_not_skipped():
    outer, inner = Graph(), Graph()
    outer.add(ChildGraph(inner), [])
    inner.add(Conditional(Condition(0, 1), IF, [Graph()]), [])
    with pytest.raises(Unsupported, match="conditional node in a child graph"):
        Executable(outer, 0)
