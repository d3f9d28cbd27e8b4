"""The calls of a replay with `--driver`: each is made of that driver, or is reported as not made."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.executor.interface import Answer, Unresolved, Unsupported
from zluda_trace.executor.replayed import bound
from zluda_trace.replay.engine.calls.call_replay import STICKY_ERRORS, CallReplay
from zluda_trace.replay.engine.calls.forward.foreign import LAUNCHES, ForeignCalls
from zluda_trace.replay.engine.calls.forward.forwarder import LibraryForwarder
from zluda_trace.replay.engine.calls.forward.handles import Handles
from zluda_trace.replay.engine.device.runner import COMPILE_SECONDS
from zluda_trace.replay.engine.messages import Attempt
from zluda_trace.replay.engine.options import Options
from zluda_trace.tracer.api.call import PRESENT, Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.api.display import status_name
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices.cuda.driver import FAULTS
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.devices.cuda.native import NativeDevice

_NO_DRIVER_LEFT = STICKY_ERRORS | {constant("CUDA_ERROR_DEINITIALIZED")}
"""The recorded driver gave such a status to any call, after a fault or while the program exited."""
_LEAVE_NOTHING = ("transfer", "synchronize", "launch", "noise")
"""No later call needs one with such a role to have been made."""
_IN_A_GRAPH = "it went into a graph, whose kernels are launched one by one"


class ForeignCallReplay(CallReplay):
    def __init__(
        self,
        trace: Trace,
        process: int,
        device: CudaDevice,
        options: Options,
        *,
        reported: int,
        fatal: Collection[int],
    ) -> None:
        handles = Handles(device.driver.device, device.driver.context)
        replayer = LibraryForwarder(device, handles) if device.info.runs_binaries else None
        super().__init__(trace, process, replayer, options, reported=reported, fatal=fatal, risky=True)
        self._ignored.clear()
        self._device = device
        called = {base_name(function.name) for function in trace.functions.values() if function.calls}
        self._driver = ForeignCalls(device.driver, handles, called)
        self._modules = {module.call: module for module in trace.scan(r.Module)}
        self._images: dict[int, bytes] = {}
        """A driver may read an image long after it was loaded."""
        self._resets: list[r.Call] = []

    def expect(self, steps: Sequence[r.Step]) -> None:
        if isinstance(self._device, NativeDevice):
            self._device.launchers.clear()
            for step in (step for step in steps if step.kind == "launch"):
                call = self._trace.get(r.Call, step.call)
                if base_name(self._trace.function_of(call).name) in LAUNCHES:
                    with suppress(Unresolved):
                        launcher = partial(self._launch, call, self._bound(call))
                        self._device.launchers[self._trace.kernel_of(step).name] = launcher

    def give_up(self, call: int, reason: str) -> None:
        super().give_up(call, reason)
        if self._options.covers(call):
            self._report_not_made(self._trace.get(r.Call, call), reason)

    def finish(self) -> None:
        """A reset would take the replay's own memory with it, so those come last."""
        super().finish()
        for call in self._resets:
            self._forward(call, quiet=False)

    def _ask(self, call: r.Call, name: str, status: int, is_driver: bool, quiet: bool) -> Answer | None:
        if not is_driver:
            answer = super()._ask(call, name, status, is_driver, quiet)
            if answer is None:
                self._pass_over(call)
            elif answer.work and self._device.info.runs_binaries and not self._trace.steps_of(call.id):
                self.give_up(call.id, _IN_A_GRAPH)
            return answer
        with suppress(Unresolved, Unsupported):
            self._replayer.replay(call.thread, name, self._trace.arguments_of(call), status)
        # What NVIDIA's library asked of its driver is no part of a call that another library answers.
        if quiet or status in _NO_DRIVER_LEFT or "excerpt" in self._trace.meta:
            return None
        if base_name(name) != "cuDevicePrimaryCtxReset":
            self._forward(call, quiet=not self._is_due(call))
        elif self._options.covers(call.id):
            self._resets.append(call)
        return None

    def _pass_over(self, call: r.Call) -> None:
        """A library call. One that computes and launched nothing is an `untranslated` operation instead."""
        ends = [step for step in self._trace.steps_of(call.id) if step.kind == "library"]
        is_operation = any(end.start == end.id for end in ends)
        has_library = not isinstance(self._replayer, LibraryForwarder) or self._replayer.has_library(
            self._trace.function_of(call).library
        )
        if self._is_due(call) and not is_operation and (ends or has_library):
            self._report_not_made(call, self.refusals.get(call.id, "the replay does not pass it on"))

    def _forward(self, call: r.Call, quiet: bool) -> None:
        assert call.status is not None
        row = self._row(call)
        try:
            recorded = self._bound(call)
            role = recorded.function.role
            if quiet and role in _LEAVE_NOTHING:
                return
            if recorded.function.base in LAUNCHES:
                self._check_launch(call, recorded)
                return
            if call.id in self._modules and "hmod" in recorded:
                self._load_registered(call, recorded["hmod"])
            # A driver may compile when it loads a module, or when it is first asked for a kernel.
            compiles = role == "load" or any(
                p.handle in ("CUfunc", "CUkern") for p in recorded.function.params
            )
            tell(Attempt((row,), max(self._options.timeout, COMPILE_SECONDS * compiles)))
            with self._trace.reading():
                answer = self._driver.forward(recorded, call.status, partial(self._image, call))
        except Unresolved as error:
            if not quiet:
                self._report_not_made(call, str(error))
            return
        if not quiet:
            self._compare(row, answer)

    def _load_registered(self, call: r.Call, handle: int) -> None:
        """CUDA 11's runtime loads by no public call, so its module begins at the first call that names it."""
        load = Call.build("cuModuleLoadData", image=PRESENT)
        load.set("module", handle)
        tell(Attempt((self._row(call),), max(self._options.timeout, COMPILE_SECONDS)))
        with self._trace.reading():
            self._driver.forward(load, 0, partial(self._image, call))

    def _check_launch(self, call: r.Call, recorded: Call) -> None:
        """It is made when its operation is run, and `expect` sees to that."""
        if not any(step.kind == "launch" for step in self._trace.steps_of(call.id)):
            raise Unresolved(
                "it failed when recorded, and the trace does not hold its parameters"
                if call.status
                else _IN_A_GRAPH
            )
        if not (self._device.info.runs_binaries or recorded.function.base == "cuLaunchKernel"):
            raise Unresolved("a translated kernel is launched in a way of its own")

    def _launch(self, call: r.Call, recorded: Call, function: int, pointers: int, extra: int) -> int:
        """Gives the status with which the kernel ended, if the driver runs it at once."""
        try:
            answer = self._driver.launch(recorded, function, pointers, extra)
        except Unresolved as error:
            raise Untranslated(str(error)) from None
        if not answer.status or answer.status in FAULTS:
            return answer.status
        if call.status is not None and self._options.covers(call.id):
            self._compare(self._row(call), answer)
        raise Untranslated(
            f"the driver refused the launch: {status_name(recorded.function.name, answer.status)}"
        )

    def _bound(self, call: r.Call) -> Call:
        return bound(self._trace.function_of(call).name, self._trace.arguments_of(call))

    def _image(self, call: r.Call) -> bytes:
        module = self._modules.get(call.id)
        if not (image := module and (module.binary or module.ptx)):
            raise Unresolved("the trace does not hold this module, as none of its kernels was launched")
        if image not in self._images:
            self._images[image] = self._trace.image(image) + b"\0"
        return self._images[image]

    def _report_not_made(self, call: r.Call, reason: str) -> None:
        tell(self._row(call)._replace(reason=f"not judged: {reason}", unsupported=True))
