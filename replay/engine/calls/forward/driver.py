"""Driver calls, on the system's driver: the reference, which is not there to be judged.

The engine itself allocates, copies, loads and launches, from the trace's steps, in the device's one context.
So only the calls in `FORWARDED` are made: those that cannot block, and cannot harm that context. Of any other
call we ask only that the driver has the function.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

from zluda_trace.executor.interface import Answer, Unresolved
from zluda_trace.executor.status import Status
from zluda_trace.replay.engine.calls.forward.handles import Handles
from zluda_trace.replay.engine.calls.forward.native import address_in, make, missing
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.api.model import Function
from zluda_trace.tracer.api.overlay import expand
from zluda_trace.translate.devices.cuda.driver import Driver

SAME_ON_EVERY_CARD = {
    constant(f"CU_DEVICE_ATTRIBUTE_{name}")
    for name in ("WARP_SIZE", "MAX_THREADS_PER_BLOCK", "MAX_BLOCK_DIM_X", "MAX_BLOCK_DIM_Y")
}


@dataclass(frozen=True)
class Rule:
    answers: tuple[str, ...] = ()
    """The out-values that depend on no card, no timing and no capacity, and so must be the recorded ones."""
    answers_if: Callable[[Call], bool] = lambda call: True
    only_if: Callable[[Call], bool] = lambda call: True
    alike: Container[int] = ()
    """Statuses that only timing tells apart."""


def _plain(call: Call) -> bool:
    """The flags of these calls are about stream capture, which is not passed on."""
    return not call.arguments.words[-1]


_TIMED = Rule(alike=(Status.SUCCESS, Status.NOT_READY))
_RULES = {
    "cu{Init,DriverGetVersion,GetErrorString,ModuleGetLoadingMode,MemGetInfo}": Rule(),
    "cuGetErrorName": Rule(("*pStr",)),
    "cuDevice{Get,GetCount,GetName,GetUuid,GetPCIBusId,GetProperties,TotalMem,ComputeCapability}": Rule(),
    "cuDeviceGetAttribute": Rule(("pi",), lambda call: call["attrib"] in SAME_ON_EVERY_CARD),
    "cuDevicePrimaryCtx{Retain,GetState}": Rule(),
    "cuCtxGet{Current,Device,Flags,Id,ApiVersion,Limit,CacheConfig,StreamPriorityRange}": Rule(),
    "cuCtx{Synchronize,SetCacheConfig}": Rule(),
    "cuCtxSetLimit": Rule(),  # Kernels need the stack and the heap that the program asked for.
    "cuStream{Create,CreateWithPriority,Destroy,Synchronize,GetPriority,GetCtx,GetId,IsCapturing}": Rule(),
    "cuStreamGetFlags": Rule(("flags",)),
    "cuEvent{Create,Destroy,Record,Synchronize}": Rule(),
    "cu{StreamWaitEvent,EventRecordWithFlags}": Rule(only_if=_plain),
    "cu{StreamQuery,EventQuery,EventElapsedTime}": _TIMED,
    "cuDeviceGet{,Default}MemPool": Rule(),
    "cuMemPool{Get,Set}Attribute": Rule(),
}
FORWARDED = {name: rule for pattern, rule in _RULES.items() for name in expand(pattern)}
"""By base name."""


class TimedEvents:
    """The events that have been recorded here: others were recorded by a graph, and have no time."""

    def __init__(self) -> None:
        self._events: set[int] = set()

    def note(self, made: Call) -> None:
        if made.function.base.startswith(("cuEventRecord", "cuCtxRecordEvent")):
            self._events.add(made["hEvent"])
        elif made.function.base == "cuEventDestroy":
            self._events.discard(made["hEvent"])

    def check(self, call: Call) -> None:
        if call.function.base == "cuEventElapsedTime" and not {call["hStart"], call["hEnd"]} <= self._events:
            raise Unresolved("an event was recorded by a call that was not made")


class DriverCalls:
    def __init__(self, driver: Driver, handles: Handles) -> None:
        self._driver, self._handles = driver, handles
        self._timed = TimedEvents()

    def ignores(self, function: Function) -> bool:
        present = address_in(self._driver.library, function.name)
        return function.role == "noise" or bool(present and function.base not in FORWARDED)

    def forward(self, recorded: Call, status: int) -> Answer:
        function = recorded.function
        if function.role == "noise":
            raise Unresolved("only the functions that are called matter, not those that are looked up")
        if not (address := address_in(self._driver.library, function.name)):
            return missing(self._driver.library, function, status)
        rule = FORWARDED.get(function.base)
        if rule is None or not rule.only_if(recorded):
            raise Unresolved("the engine does this call's work itself")
        # Any other failure tells of the recorded machine, or of contexts and captures that we do not rebuild.
        bad_argument = status == Status.INVALID_VALUE and function.role != "volatile"
        if status and not bad_argument and status not in rule.alike:
            raise Unresolved("the recorded failure has a cause that is not replayed")
        call = self._prepared(recorded)
        self._driver.make_current()
        if function.role == "destroy":
            self._handles.forget(recorded)
        ours = make(call, address)
        if ours or status:
            return Answer(status if status in rule.alike and ours in rule.alike else ours)
        self._handles.note(recorded, call)
        self._timed.note(call)
        return Answer(0, mismatch=wrong_answers(rule, recorded, call))

    def _prepared(self, recorded: Call) -> Call:
        call = self._handles.translated(recorded)
        if call.function.base == "cuDeviceGet":
            call.replace("ordinal", self._driver.device)
        self._timed.check(call)
        return call


def wrong_answers(rule: Rule, recorded: Call, made: Call) -> str:
    pairs = (
        (name, recorded.output(name), made.output(name)) for name in rule.answers if rule.answers_if(recorded)
    )
    return "; ".join(
        f"answered {new!r} in {name.lstrip('*')}, recorded {old!r}"
        for name, old, new in pairs
        if old is not None and old != new
    )
