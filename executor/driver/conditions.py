"""The conditions of a graph's conditional nodes."""

from typing import Any

from zluda_trace.executor.driver.graphs import graph_at
from zluda_trace.executor.model.graphs import IF, SWITCH, WHILE, Condition, Conditional, Graph, RefCounted
from zluda_trace.executor.model.operations import ReleaseGraphMemory
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

ASSIGN_DEFAULT = 1
_MOST_BODIES = {IF: 2, WHILE: 1, SWITCH: 1 << 16}


class Conditions(dict[int, Condition]):
    """By handle."""


@handles("cuGraphConditionalHandleCreate", live_only=True)
def create(thread: Thread, call: Call) -> None:
    graph, context = graph_at(thread, call["hGraph"]), thread.named_context(call["ctx"])
    require(call.word("pHandle_out") and call["flags"] in (0, ASSIGN_DEFAULT))
    word = thread.process.memory.allocate("graph", 4, None)
    word.freeing = True
    thread.process.device.write(word.address, bytes(4))
    condition = Condition(word.address, call["defaultLaunchValue"] if call["flags"] else None)
    conditions = thread.process.state(Conditions)
    conditions[word.address] = condition
    graph.conditions.append(condition)

    def retire() -> None:
        del conditions[word.address]
        context.follower().push(ReleaseGraphMemory(word))

    graph.kept.append(RefCounted(retire))
    thread.answer(call, word.address)


def make_conditional(thread: Thread, graph: Graph, params: Any) -> Conditional:
    conditions = thread.process.state(Conditions)
    require(params.handle in conditions and 0 < params["size"] <= _MOST_BODIES.get(params["type"], 0))
    condition = conditions[params.handle]
    require(not condition.used)
    condition.used = True
    return Conditional(condition, params["type"], [Graph() for _ in range(params["size"])])
