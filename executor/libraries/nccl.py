"""NCCL with one rank, where every collective is a copy. A replay sees only the driver's copy."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, error_text, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant

UNHANDLED_CUDA_ERROR, INVALID_ARGUMENT, INVALID_USAGE = 1, 4, 5
_ITEM_BYTES = (1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1)
"""By `ncclDataType_t`."""


class Communicator:
    pass


class Message(NamedTuple):
    address: int
    size: int
    stream: int


@dataclass
class Group:
    """One thread's open group. What the rank sends to itself is paired off, in order, when the group ends."""

    depth: int = 0
    sends: dict[Communicator, list[Message]] = field(default_factory=dict)
    receives: dict[Communicator, list[Message]] = field(default_factory=dict)


class Groups(dict[int, Group]):
    """By thread."""


def _group(thread: LiveThread) -> Group:
    return thread.process.state(Groups).setdefault(thread.number, Group())


def _communicator(thread: LiveThread, call: Call) -> Communicator:
    return thread.get(Communicator, call.word("comm"), INVALID_ARGUMENT)


def _driver(thread: LiveThread, export: str, **values: Any) -> Call:
    try:
        thread.activate()
        return thread.driver(export, **values)
    except CudaError:
        raise CudaError(UNHANDLED_CUDA_ERROR) from None


def _copy(thread: LiveThread, source: int, target: Message) -> None:
    if target.size and source != target.address:
        _driver(
            thread,
            "cuMemcpyAsync",
            dst=target.address,
            src=source,
            ByteCount=target.size,
            hStream=target.stream,
        )


def _message(call: Call, buffer: str) -> Message:
    require(
        call["datatype"] < len(_ITEM_BYTES) and call.get("op", 0) < constant("ncclNumOps"), INVALID_ARGUMENT
    )
    require(call.get("root", 0) == call.get("peer", 0) == 0, INVALID_ARGUMENT)
    count = next(call[name] for name in ("count", "sendcount", "recvcount") if name in call)
    return Message(call.word(buffer), count * _ITEM_BYTES[call["datatype"]], call["stream"])


@handles("ncclGetVersion", live_only=True)
def version(thread: LiveThread, call: Call) -> None:
    require(call.word("version"), INVALID_ARGUMENT)
    answer(call, constant("NCCL_VERSION_CODE"))


@handles("ncclGet{ErrorString,LastError}", live_only=True)
def describe_error(thread: LiveThread, call: Call) -> None:
    call.set(
        "return", error_text("nccl", call["result"]) or "unknown result code" if "result" in call else " "
    )


@handles("ncclGetUniqueId", live_only=True)
def unique_id(thread: LiveThread, call: Call) -> None:
    """No other rank needs to find this one."""
    require(call.word("uniqueId"), INVALID_ARGUMENT)
    answer(call, bytes(constant("NCCL_UNIQUE_ID_BYTES")))


@handles("ncclCommInit{Rank,RankConfig,RankScalable,All}", live_only=True)
def create(thread: LiveThread, call: Call) -> None:
    ranks, name = call.get("nranks", call.get("ndev")), call.function.params[0].name
    require(call.word(name) and 0 <= call.get("rank", call.get("myrank", 0)) < ranks, INVALID_ARGUMENT)
    if ranks > 1:
        raise Unsupported("NCCL with more than one rank is not implemented")
    require(not any(call.get("devlist") or ()), UNHANDLED_CUDA_ERROR)
    handle = thread.process.new_handle(Communicator())
    call.set(name, [handle] if "ndev" in call else handle)


@handles("ncclCommSplit", live_only=True)
def split(thread: LiveThread, call: Call) -> None:
    _communicator(thread, call)
    joins = call["color"] != constant("NCCL_SPLIT_NOCOLOR")
    call.set("newcomm", thread.process.new_handle(Communicator()) if joins else 0)


@handles("ncclComm{Destroy,Abort}", live_only=True)
def destroy(thread: LiveThread, call: Call) -> None:
    if call.word("comm"):
        thread.destroy(Communicator, call.word("comm"), INVALID_ARGUMENT)


@handles("ncclComm{Count,UserRank,CuDevice,GetAsyncError,Register}", live_only=True)
def describe(thread: LiveThread, call: Call) -> None:
    """A registered buffer needs no handle, since it is copied as any other."""
    _communicator(thread, call)
    require(call.arguments.words[-1], INVALID_ARGUMENT)
    answer(call, int("count" in call))


@handles("ncclComm{Finalize,Deregister}", live_only=True)
def release(thread: LiveThread, call: Call) -> None:
    _communicator(thread, call)


@handles("ncclMemAlloc", live_only=True)
def allocate(thread: LiveThread, call: Call) -> None:
    call.set("ptr", call["size"] and _driver(thread, "cuMemAlloc_v2", bytesize=call["size"]).output("dptr"))


@handles("ncclMemFree", live_only=True)
def free(thread: LiveThread, call: Call) -> None:
    if address := call.word("ptr"):
        _driver(thread, "cuMemFree_v2", dptr=address)


@handles(
    "nccl{AllReduce,Reduce,ReduceScatter,Broadcast,Bcast,AllGather,AlltoAll,Gather,Scatter}", live_only=True
)
def collective(thread: LiveThread, call: Call) -> None:
    _communicator(thread, call)
    source, target = ("buff", "buff") if "buff" in call else ("sendbuff", "recvbuff")
    _copy(thread, call.word(source), _message(call, target))


@handles("nccl{Send,Recv}", live_only=True)
def point_to_point(thread: LiveThread, call: Call) -> None:
    group, communicator = _group(thread), _communicator(thread, call)
    queues, buffer = (group.sends, "sendbuff") if "sendbuff" in call else (group.receives, "recvbuff")
    message = _message(call, buffer)
    require(group.depth, INVALID_USAGE)
    queues.setdefault(communicator, []).append(message)


@handles("ncclGroupStart", live_only=True)
def start_group(thread: LiveThread, call: Call) -> None:
    _group(thread).depth += 1


@handles("ncclGroupEnd", live_only=True)
def end_group(thread: LiveThread, call: Call) -> None:
    group = _group(thread)
    require(group.depth, INVALID_USAGE)
    group.depth -= 1
    if group.depth:
        return
    del thread.process.state(Groups)[thread.number]
    for communicator in group.sends | group.receives:
        for sent, received in zip_longest(
            group.sends.get(communicator, ()), group.receives.get(communicator, ())
        ):
            if not (sent and received and sent.size == received.size):
                raise CudaError(INVALID_USAGE)
            _copy(thread, sent.address, received)
