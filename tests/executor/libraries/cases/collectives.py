"""NCCL with one rank. Starting it is slow, so there is one case."""

import numpy as np

from zluda_trace.tracer.api.description import function
from zluda_trace.translate.mathlib.dtypes import F32

GROUP = "nccl/whole"
FLOAT, HALF, INT64, AVERAGE = 7, 6, 4, 4


def cases():
    yield f"{GROUP}/one-rank", one_rank


def one_rank(bench):
    comm = bench.create("ncclCommInitRank", nranks=1, commId=bench.call("ncclGetUniqueId").output("uniqueId"))

    def move(name, **changes):
        source, target = bench.place(bench.eighths(12, F32)), bench.place(np.zeros(12, F32))
        arguments = {"comm": comm, "sendbuff": source, "recvbuff": target, "buff": source, "datatype": FLOAT}
        arguments |= dict.fromkeys(("count", "sendcount", "recvcount"), changes.pop("count", 5)) | changes
        bench.call(
            f"nccl{name}", **{k: v for k, v in arguments.items() if k in function(f"nccl{name}").param}
        )

    for name in ("Count", "UserRank", "CuDevice", "GetAsyncError"):
        bench.call(f"ncclComm{name}", comm=comm)
    for name in ("AllReduce", "Reduce", "Broadcast", "Bcast", "AllGather", "ReduceScatter"):
        move(name)
    for changes in ({"op": AVERAGE}, {"datatype": HALF, "op": 1}, {"datatype": INT64, "op": 2}, {"count": 0}):
        move("AllReduce", **changes)
    bench.call("ncclGroupStart")
    for name, count in (("Recv", 3), ("Send", 3), ("Send", 4), ("AllReduce", 2), ("Recv", 4)):
        move(name, count=count)
    bench.call("ncclGroupEnd")
    move("Broadcast", root=1)
    move("AllReduce", datatype=40)
    move("AllReduce", op=9)
    bench.call("ncclGroupEnd")
    for result in range(8):
        bench.call("ncclGetErrorString", result=result)
    bench.call("ncclCommDestroy", comm=comm)
