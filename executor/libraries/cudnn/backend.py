"""The calls of the graph API.

We have one engine, which has no knobs, needs no workspace and takes no numerical liberties. A replay follows
the recorded choice of an engine only to learn its numerical notes, which set the tolerance.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.libraries.common import destructor
from zluda_trace.executor.libraries.cudnn.attributes import DESCRIPTOR, Descriptor, Reader, element
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, enum_name
from zluda_trace.executor.libraries.cudnn.dropout import FOREIGN_NUMBERS
from zluda_trace.executor.libraries.cudnn.operations import nodes_of
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.libraries.on_device import convolving
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import CudaError, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.translate.mathlib.dnn.graph import Node, Numerics, Tensor, narrowest_of, run_graph
from zluda_trace.translate.mathlib.dtypes import working
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand

NULL_POINTER, NOT_FINALIZED = 2002, 2004
_NOTES = "ENGINE_NUMERICAL_NOTE"
_OF_OUR_ENGINE: dict[str, tuple[int, ...]] = {
    "OPERATIONGRAPH_ENGINE_GLOBAL_COUNT": (1,),
    **dict.fromkeys(("ENGINECFG_WORKSPACE_SIZE", "ENGINECFG_SHARED_MEMORY_USED"), (0,)),
    "EXECUTION_PLAN_WORKSPACE_SIZE": (0,),
    **dict.fromkeys((_NOTES, "ENGINE_BEHAVIOR_NOTE", "ENGINE_KNOB_INFO", "ENGINE_LAYOUT_INFO"), ()),
    **dict.fromkeys(("ENGINECFG_KNOB_CHOICES", "ENGINECFG_INTERMEDIATE_INFO"), ()),
}

_graphs: WeakKeyDictionary[Descriptor, list[Node]] = WeakKeyDictionary()

destructor(Descriptor, "cudnnBackendDestroyDescriptor", BAD_PARAM)


def _descriptor(thread: Thread, handle: int) -> Descriptor:
    if thread.recorded:
        raise Unresolved("what the library accepts depends on the card and on its version")
    require(handle, NULL_POINTER)
    return thread.get(Descriptor, handle, BAD_PARAM)


def _attribute(call: Call) -> tuple[str, str]:
    """Its name and its type."""
    return (
        enum_name("cudnnBackendAttributeName_t", call["attributeName"], "CUDNN_ATTR_"),
        enum_name("cudnnBackendAttributeType_t", call["attributeType"], "CUDNN_TYPE_"),
    )


def _elements(data: bytes, type_: str) -> list[Any]:
    require(not len(data) % element(type_).size, BAD_PARAM)
    return [value for (value,) in element(type_).iter_unpack(data)]


@handles("cudnnBackendCreateDescriptor")
def create(thread: Thread, call: Call) -> None:
    kind = enum_name("cudnnBackendDescriptorType_t", call["descriptorType"], "CUDNN_BACKEND_")
    require(call.word("descriptor"), NULL_POINTER)
    thread.create(call, "descriptor", Descriptor(kind.removesuffix("_DESCRIPTOR")))


@handles("cudnnBackendSetAttribute")
def set_attribute(thread: Thread, call: Call) -> None:
    descriptor, (name, type_) = _descriptor(thread, call.word("descriptor")), _attribute(call)
    values = _elements(call.arguments.inputs.get("arrayOfElements", b""), type_)
    thread.expect(not descriptor.finalized and len(values) == call["elementCount"], BAD_PARAM)
    if type_ == DESCRIPTOR:
        values = [_descriptor(thread, handle) for handle in values if handle]
    descriptor.attributes[name] = tuple(values)
    pairs = call.input("arrayOfElements.*") or ()
    descriptor.scalars.update(zip(pairs[::2], pairs[1::2], strict=False))


@handles("cudnnBackendFinalize")
def finalize(thread: Thread, call: Call) -> None:
    descriptor = _descriptor(thread, call.word("descriptor"))
    with _accepted_if_recorded(thread):
        if descriptor.kind == "OPERATIONGRAPH":
            _nodes(descriptor)
        elif descriptor.kind == "EXECUTION_PLAN":
            _engine(descriptor)
    descriptor.finalized = True


@contextmanager
def _accepted_if_recorded(thread: Thread) -> Iterator[None]:
    """If the recorded library took what we find malformed, the lack is ours."""
    try:
        yield
    except CudaError as error:
        thread.expect(False, error.status)
        raise Unsupported("a graph or a plan of this form is not implemented") from None


def _nodes(graph: Descriptor) -> list[Node]:
    if graph not in _graphs:
        _graphs[graph] = nodes_of(graph)
    return _graphs[graph]


def _engine(plan: Descriptor) -> Reader:
    reader = Reader(plan, "EXECUTION_PLAN")
    if reader.all("JSON_REPRESENTATION"):
        raise Unsupported("a plan that is read from JSON is not implemented")
    return reader.child("ENGINE_CONFIG", "ENGINECFG").child("ENGINE", "ENGINE")


def _config(heuristics: Descriptor) -> Descriptor:
    graph = Reader(heuristics, "ENGINEHEUR").one("OPERATION_GRAPH")
    engine = Descriptor("ENGINE", {"ENGINE_OPERATION_GRAPH": (graph,), "ENGINE_GLOBAL_INDEX": (0,)}, True)
    return Descriptor("ENGINECFG", {"ENGINECFG_ENGINE": (engine,)}, True)


def _hand_over(thread: Thread, handles: list[int], descriptors: tuple[Any, ...]) -> None:
    """The caller's own descriptors become those that it asked for."""
    for handle, descriptor in zip(handles, descriptors, strict=False):
        require(
            isinstance(descriptor, Descriptor) and _descriptor(thread, handle).kind == descriptor.kind,
            BAD_PARAM,
        )
        thread.adopt(handle, descriptor)


@handles("cudnnBackendGetAttribute")
def get_attribute(thread: Thread, call: Call) -> None:
    descriptor, (name, type_) = _descriptor(thread, call.word("descriptor")), _attribute(call)
    require(descriptor.finalized, NOT_FINALIZED)
    if name == "ENGINEHEUR_RESULTS":
        values: tuple[Any, ...] | None = (_config(descriptor),)
    else:
        values = descriptor.attributes.get(name, _OF_OUR_ENGINE.get(name))
    if values is None:
        raise Unsupported(f"reading CUDNN_ATTR_{name} is not implemented")
    room = call.arguments.inputs.get("arrayOfElements", b"")
    given = _elements(room, type_)
    if type_ == DESCRIPTOR:
        _hand_over(thread, given, values)
    else:
        data = b"".join(map(element(type_).pack, values[: len(given)]))
        room = data + room[len(data) :]
    call.set("arrayOfElements", room)
    call.set("elementCount", min(len(values), len(given)) if given else len(values))


@replays(get_attribute)
def follow_attribute(thread: Thread, call: Call) -> None:
    descriptor, (name, type_) = _descriptor(thread, call.word("descriptor")), _attribute(call)
    found = _elements(call.arguments.outputs.get("arrayOfElements", b""), type_)[
        : call.output("elementCount")
    ]
    if name == _NOTES and call.output("arrayOfElements") and call.output("elementCount") is not None:
        descriptor.attributes[name] = tuple(found)
    elif type_ == DESCRIPTOR:
        given = _elements(call.arguments.inputs.get("arrayOfElements", b""), type_)[: len(found)]
        configs = tuple(_config(descriptor) for _ in given) if name == "ENGINEHEUR_RESULTS" else ()
        if name not in _OF_OUR_ENGINE:
            _hand_over(thread, given, descriptor.attributes.get(name, configs))


def _numerics(engine: Reader, tensors: Iterable[Tensor]) -> Numerics:
    """An engine whose notes the program never asked for may use tensor cores."""
    asked, notes = "NUMERICAL_NOTE" in engine, engine.all("NUMERICAL_NOTE")

    def noted(name: str) -> bool:
        return constant(f"CUDNN_NUMERICAL_NOTE_{name}") in notes

    shortened = (
        "f16" if noted("DOWN_CONVERT_INPUTS") else "tf32" if not asked or noted("TENSOR_CORE") else None
    )
    transformed = noted("FFT") or noted("WINOGRAD")
    return Numerics(shortened, transformed, noted("REDUCED_PRECISION_REDUCTION"), narrowest_of(tensors))


def _operand(thread: Thread, pack: Descriptor, tensor: Tensor, address: int) -> Operand:
    require(address, NULL_POINTER)
    if not tensor.by_value:
        return replace(tensor.layout, address=address)
    size = tensor.layout.size * tensor.layout.dtype.itemsize
    try:
        data = thread.read_host(address, size, "a tensor that is passed by value")
    except Unresolved:
        if address not in pack.scalars or size > 8:
            raise
        data = pack.scalars[address].to_bytes(8, "little")
    return HostValue(tensor.layout.dtype, data, tensor.shape)


@handles("cudnnBackendExecute")
def execute(thread: Thread, call: Call) -> None:
    plan, pack = (_descriptor(thread, call.word(name)) for name in ("executionPlan", "variantPack"))
    with _accepted_if_recorded(thread):
        engine, variant = _engine(plan), Reader(pack, "VARIANT_PACK")
        nodes = _nodes(engine.one("OPERATION_GRAPH"))
    if not thread.served and any(node.is_random for node in nodes):
        raise Unresolved(FOREIGN_NUMBERS)
    thread.expect(plan.finalized and pack.finalized, NOT_FINALIZED)
    addresses = dict(zip(variant.integers("UNIQUE_IDS"), variant.integers("DATA_POINTERS"), strict=False))
    variant.ignore("WORKSPACE")
    variant.finish()
    tensors = {t.uid: t for node in nodes for t in (*node.inputs, *node.outputs) if t and not t.virtual}
    operands = {uid: _operand(thread, pack, tensor, addresses.get(uid, 0)) for uid, tensor in tensors.items()}
    routine: Routine = partial(
        run_graph, nodes=nodes, operands=operands, how=_numerics(engine, tensors.values())
    )
    if len(nodes) == 1 and (alone := nodes[0].convolution):
        arrays = [each for t in alone.tensors if isinstance(each := operands.get(t.uid), Array)]
        if len(arrays) == len(alone.tensors):
            alpha, beta = (HostValue.of(each, working(arrays[0].dtype)) for each in (alone.alpha, alone.beta))
            routine = convolving(routine, alone.job, arrays, alpha, beta)
    Request(thread, call).submit_routine(routine)
