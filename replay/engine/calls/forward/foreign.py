"""Making each recorded driver call of a driver that is there to be judged.

That it exports a function says nothing: ZLUDA exports all of them, and most answer "not supported". So the
calls get objects, modules and memory of their own, beside those that operations are judged with, in the
device's one context. A call that cannot be made, or whose status cannot be compared, raises `Unresolved`.
"""

import ctypes
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from zluda_trace.executor.interface import Answer, Unresolved
from zluda_trace.executor.status import Status
from zluda_trace.replay.engine.calls.forward.arguments import Request, plain_launch_attributes, preparation_of
from zluda_trace.replay.engine.calls.forward.driver import FORWARDED, Rule, TimedEvents, wrong_answers
from zluda_trace.replay.engine.calls.forward.handles import Handles, copy_of
from zluda_trace.replay.engine.calls.forward.memory import Block, CallMemory
from zluda_trace.replay.engine.calls.forward.native import address_in, host_memory, make, missing
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.api.display import status_name
from zluda_trace.tracer.api.overlay import expand
from zluda_trace.translate.devices.cuda.driver import Driver

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")

_FREED_BY = {
    **dict.fromkeys(expand("cuMemAlloc{,Pitch,Managed,Async,FromPoolAsync}"), "cuMemFree_v2"),
    **dict.fromkeys(("cuMemAllocHost", "cuMemHostAlloc"), "cuMemFreeHost"),
}
_FREES = expand("cuMem{Free,FreeAsync,FreeHost,HostUnregister,AddressFree}")
_VARIABLES = ("cuModuleGetGlobal", "cuLibraryGetGlobal", "cuLibraryGetManaged")
_CHANGE_CONTEXT = expand("cuCtx{Create,Destroy,SetCurrent,PushCurrent,PopCurrent}")
_SAMPLERS = {"CUtexObject": "cuTexObjectDestroy", "CUsurfObject": "cuSurfObjectDestroy"}
_MAY_BE_OUR_DOING = (Status.OUT_OF_MEMORY, constant("CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE"))
"""The replay holds memory and a context of its own."""
_RELAXED_CAPTURE = constant("CU_STREAM_CAPTURE_MODE_RELAXED")


class ForeignCalls:
    def __init__(self, driver: Driver, handles: Handles, called: Collection[str]) -> None:
        """`called` has the base name of each function that the program called."""
        self._driver, self._handles, self._called = driver, handles, called
        self._memory = CallMemory()
        self._timed = TimedEvents()
        self._retained = 0
        self._contexts: dict[int, int] = {}
        """Those that calls made, which only `cuCtxDestroy` is given."""
        self._samplers: dict[tuple[str, int], Call] = {}
        """The calls that make textures and surfaces. None is kept, since kernels need their numbers."""
        self._registered: dict[int, object] = {}

    def forward(self, recorded: Call, status: int, image: Callable[[], bytes]) -> Answer:
        """`image` gives the code that the call loaded, and keeps it alive."""
        function, made = recorded.function, None
        try:
            if not address_in(self._driver.library, function.name):
                return missing(self._driver.library, function, status)
            if status == Status.INVALID_HANDLE:
                raise Unresolved("the program gave it a bad handle")
            ours, call = self._make(recorded, status, image)
            made = None if ours else call
            return self._judge(recorded, status, call, ours)
        finally:
            self._note(recorded, status, made)
            self._memory.trim()

    def launch(self, recorded: Call, function: int, pointers: int, extra: int) -> Answer:
        """Start a kernel of the engine's, on the null stream, as the recorded call did."""
        if not address_in(self._driver.library, recorded.function.name):
            return missing(self._driver.library, recorded.function, 0)
        if extra and "extra" not in recorded:
            raise Unresolved("neither the driver nor the PTX says where the kernel's parameters lie")
        call, own = copy_of(recorded), {"kernelParams": pointers}
        call.replace("f", function)
        if "extra" in call:
            own["extra"] = extra
        if "config" in call:
            plain_launch_attributes(call)
        else:
            call.replace("hStream", 0)
        return Answer(self._invoke(call, own))

    def _make(self, recorded: Call, status: int, image: Callable[[], bytes]) -> tuple[int, Call]:
        prepare, base = preparation_of(recorded.function), recorded.function.base
        with ExitStack() as cleanup:
            self._provide(recorded, status, cleanup)
            request = Request(self._handles.translated(recorded), self._memory, self._handles, image, cleanup)
            call = request.call
            prepare(request)
            self._timed.check(call)
            if base == "cuDeviceGet" and not status:
                call.replace("ordinal", self._driver.device)
            elif base == "cuCtxDestroy":
                if not (context := self._contexts.pop(recorded["ctx"], None)):
                    raise Unresolved("the call that made its context failed or was not made")
                call.replace("ctx", context)
            elif base in ("cuStreamBeginCapture", "cuStreamEndCapture"):
                return self._capture(call), call
            ours = self._invoke(call, request.own)
            # The work may be under way, in memory that is about to go. Its failure is this call's too.
            if not ours and (recorded.function.role == "transfer" or _takes_memory_and_stream(call)):
                ours = self._helper("cuCtxSynchronize", absent=0)
            return ours, call

    def _provide(self, recorded: Call, status: int, cleanup: ExitStack) -> None:
        """Bring about the state that the call expects, and that we do not keep."""
        function, driver = recorded.function, self._driver
        if function.base in _CHANGE_CONTEXT or status == Status.INVALID_CONTEXT:
            cleanup.callback(self._helper, "cuCtxSetCurrent", ctx=driver.context)
        if status == Status.INVALID_CONTEXT:
            self._helper("cuCtxSetCurrent", ctx=0)
        if function.base == "cuDevicePrimaryCtxRelease" and not self._retained:
            self._retained += not self._helper("cuDevicePrimaryCtxRetain", dev=driver.device)
        if function.base == "cuMemHostRegister":
            if self._memory.find(recorded["p"]):
                raise Unresolved("its memory is registered already")
            memory = self._registered[recorded["p"]] = host_memory(recorded["bytesize"])
            self._memory.add(Block(recorded["p"], recorded["bytesize"], memory.ctypes.data))
        for param in function.params:
            if creation := self._samplers.get((param.handle or "", recorded.word(param.name))):
                cleanup.enter_context(self._sampler(creation, ends_it=function.role == "destroy"))

    @contextmanager
    def _sampler(self, creation: Call, ends_it: bool) -> Iterator[None]:
        made = self._make_again(creation)
        self._handles.note(creation, made)
        try:
            yield
        finally:
            self._handles.forget_results(creation)
            if not ends_it:
                self._release(_SAMPLERS[made.function.params[0].handle or ""], _result(made))

    def _capture(self, call: Call) -> int:
        """Each call is made with its counterpart beside it: our own work would invalidate an open capture."""
        stream = call["hStream"] or 2 * call.function.per_thread
        if call.function.base == "cuStreamEndCapture":
            if self._helper("cuStreamBeginCapture_v2", hStream=stream, mode=_RELAXED_CAPTURE):
                raise Unresolved("the driver does not begin a capture")
            return self._invoke(call)
        if not (status := self._invoke(call)):
            with suppress(Unresolved):
                if not self._invoke(end := Call.build("cuStreamEndCapture", hStream=stream)):
                    self._release("cuGraphDestroy", end.output("phGraph"))
        return status

    def _judge(self, recorded: Call, status: int, made: Call, ours: int) -> Answer:
        function = recorded.function
        rule = FORWARDED.get(function.base, Rule())
        if ours == status:
            return Answer(ours, mismatch="" if ours else wrong_answers(rule, recorded, made))
        if (status in rule.alike and ours in rule.alike) or self._is_idle_look_up(recorded, status, ours):
            return Answer(status)
        # An address may have been bad only because its context had ended, and ours never does.
        names_memory = any(param.space in ("device", "opaque") for param in function.params)
        circumstantial = names_memory or function.role == "volatile"
        bad_argument = status in (Status.INVALID_VALUE, Status.NOT_FOUND) and not circumstantial
        if ours in _MAY_BE_OUR_DOING:
            name = status_name(function.name, ours)
            raise Unresolved(f"it returned {name}, perhaps because of what the replay itself holds")
        if status and not bad_argument and ours != Status.NOT_SUPPORTED and status not in rule.alike:
            name = status_name(function.name, status)
            raise Unresolved(f"it failed with {name} when recorded, for a cause that is not replayed")
        return Answer(ours)

    def _is_idle_look_up(self, recorded: Call, status: int, ours: int) -> bool:
        """A runtime looks up every function there is, and minds only those that the program calls."""
        if recorded.function.base != "cuGetProcAddress" or ours == Status.NOT_SUPPORTED:
            return False
        return bool(status) or recorded["symbol"] not in self._called

    def _note(self, recorded: Call, status: int, made: Call | None) -> None:
        """Keep track of what the call made or ended. `made` is None unless it succeeded here."""
        function, base = recorded.function, recorded.function.base
        if made:
            self._retained += {"cuDevicePrimaryCtxRetain": 1, "cuDevicePrimaryCtxRelease": -1}.get(base, 0)
        if base == "cuMemHostRegister" and not made:
            if (block := self._memory.find(recorded["p"])) and not status:
                block.native = None
            elif block and status != Status.HOST_MEMORY_ALREADY_REGISTERED:
                self._memory.remove(recorded["p"])
        if status:
            if made and base in _FREED_BY:
                self._release(_FREED_BY[base], _result(made))
            return
        self._note_memory(recorded, made)
        self._handles.forget_results(recorded)
        first = function.params[0] if function.params else None
        if first and (function.role in ("destroy", "free") or base == "cuMemRelease"):
            self._handles.forget(recorded)
            self._samplers.pop((first.handle or "", recorded.word(first.name)), None)
        if not made or base == "cuStreamGetCaptureInfo":  # No stream is capturing, so that names no graph.
            return
        self._timed.note(made)
        if base == "cuCtxCreate":
            self._contexts[_result(recorded)] = _result(made)
        elif first and first.handle in _SAMPLERS and function.role == "create":
            self._samplers[first.handle, _result(recorded)] = recorded
            self._release(_SAMPLERS[first.handle], _result(made))
        else:
            self._handles.note(recorded, made)

    def _note_memory(self, recorded: Call, made: Call | None) -> None:
        base, memory = recorded.function.base, self._memory
        if base in _FREED_BY or base == "cuMemAddressReserve":
            pitched = (recorded.output("pPitch") or 0) * recorded["Height"] if "Height" in recorded else 0
            size = pitched or recorded.get("bytesize") or recorded.get("size", 0)
            block = Block(_result(recorded), size, _result(made) if made else None)
            if made and base in _FREED_BY:
                block.allocate = lambda: _result(self._make_again(recorded))
                block.free = partial(self._release, _FREED_BY[base])
            memory.add(block)
        elif base in _VARIABLES and made and (address := _result(recorded)):
            memory.add(Block(address, made.output("bytes") or self._variable_size(made), _result(made)))
        elif base in _FREES:
            memory.remove(address := recorded.word(recorded.function.params[0].name))
            if made:
                self._registered.pop(address, None)
        elif base in ("cuMemMap", "cuMemSetAccess") and not made and (range_ := memory.find(recorded["ptr"])):
            range_.native = None

    def _variable_size(self, made: Call) -> int:
        asked = Call.build(made.function, **{p.name: made[p.name] for p in made.function.params[2:]})
        return 0 if self._invoke(asked) else int(asked.output("bytes"))

    def _make_again(self, recorded: Call) -> Call:
        if "hStream" in recorded:
            recorded = copy_of(recorded)
            recorded.replace("hStream", 0)
        status, made = self._make(recorded, 0, bytes)
        if status or ("hStream" in recorded and self._helper("cuCtxSynchronize", absent=0)):
            raise Unresolved(f"{recorded.function.name} does not give what it works on a second time")
        return made

    def _invoke(self, call: Call, own: Mapping[str, object] | None = None) -> int:
        if not (address := address_in(self._driver.library, call.function.name)):
            raise Unresolved(f"the driver has no {call.function.name}")
        self._driver.make_current()
        return make(call, address, own)

    def _helper(self, name: str, absent: int = Status.NOT_SUPPORTED, **arguments: int) -> int:
        """A call of our own. Gives its status, or `absent`."""
        present = address_in(self._driver.library, name)
        return self._invoke(Call.build(name, **arguments)) if present else absent

    def _release(self, name: str, what: int) -> None:
        if address := address_in(self._driver.library, name):
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64)(address)(what)


def _result(call: Call) -> int:
    """What it returned through its first parameter."""
    return int(call.output(call.function.params[0].name) or 0)


def _takes_memory_and_stream(call: Call) -> bool:
    function = call.function
    return function.stream is not None and any(param.space == "device" for param in function.params)
