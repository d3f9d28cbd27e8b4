"""A call, with its arguments, its operations and what a replay made of them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from zluda_trace.replay.callers import stack_of
from zluda_trace.replay.share.source_files import SourceFiles
from zluda_trace.replay.steps import label, step_before
from zluda_trace.tracer.api.display import Shown, as_json, describe, status_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.importers.logged import logged_arguments
from zluda_trace.tui.models.addresses import Place, Places
from zluda_trace.tui.models.calls import CallIndex, among
from zluda_trace.tui.models.code import KernelListings
from zluda_trace.tui.models.parameters import Parameter, ParameterReader
from zluda_trace.tui.models.stacks import caller_text
from zluda_trace.tui.models.wording import shape_text, short_name

NEVER_RETURNED = "never returned"
SEVERITY = ("identical", "close", "unchecked", "unstable", "untranslated", "different", "faulted")
"""The verdicts, from the best news to the worst."""
_DEEPEST_RANGE = 32
_STRING_OR_ADDRESS = re.compile(r'"(?:[^"\\]|\\.)*"|\b(0x[0-9a-fA-F]{4,16})\b')


class Argument(NamedTuple):
    name: str
    type: str
    text: str
    """An address in an allocation is given as its place, and an out-value has an arrow before it."""
    places: tuple[Place, ...]


class Browser:
    """A trace, and one of its results if there is one. It may be used from several threads."""

    def __init__(
        self, trace: Trace, result: Trace | None = None, source_folders: Sequence[Path] = ()
    ) -> None:
        self.trace = trace
        self.sources = SourceFiles(trace.path, source_folders)
        self.result = result
        self.calls = CallIndex(trace, result)
        self.addresses = Places(trace)
        self.code = KernelListings(trace, result)
        self.parameters = ParameterReader(self.code)

    def entries(self, calls: Sequence[r.Call]) -> list["Entry"]:
        ids = [call.id for call in calls]
        verdicts: dict[int, r.Verdict] = {}
        divergences: dict[int, r.Divergence] = {}
        if self.result:
            verdicts = {v.id: v for v in self.result.find(r.Verdict, among(table(r.Verdict).c.call, ids))}
            diverged = self.result.find(r.Divergence, among(table(r.Divergence).c.id, ids))
            divergences = {divergence.id: divergence for divergence in diverged}
        actions: defaultdict[int, list[Action]] = defaultdict(list)
        c = table(r.Step).c
        for step in sorted(self.trace.find(r.Step, among(c.call, ids)), key=lambda step: step.id):
            actions[step.call].append(Action(self, step, verdicts.get(step.id)))
        return [Entry(self, call, actions[call.id], divergences.get(call.id)) for call in calls]

    def entry(self, id: int) -> "Entry":
        return self.entries([self.trace.get(r.Call, id)])[0]


@dataclass(eq=False)
class Action:
    """A step of a call."""

    browser: Browser
    step: r.Step
    verdict: r.Verdict | None

    @cached_property
    def launch(self) -> r.Launch | None:
        return self.browser.trace.get(r.Launch, self.step.launch) if self.step.kind == "launch" else None

    @cached_property
    def kernel(self) -> r.Kernel | None:
        return self.browser.trace.get(r.Kernel, self.launch.kernel) if self.launch else None

    @property
    def label(self) -> str:
        return label(self.step)

    @property
    def name(self) -> str:
        return short_name(self.kernel.demangled) if self.kernel else self.step.kind

    @property
    def fault(self) -> str:
        """The error that the device reported once the work had run, or nothing."""
        return status_name("cuCtxSynchronize", self.step.status) if self.step.status else ""

    @cached_property
    def parameters(self) -> list[Parameter]:
        if not (self.kernel and self.launch):
            return []
        place = partial(self.browser.addresses.place, process=self.step.process, step=self.step.id)
        return self.browser.parameters.read(self.kernel, self.launch, place)

    @cached_property
    def configuration(self) -> str:
        """The launch as CUDA source spells it after the kernel's name."""
        if not (launch := self.launch):
            return ""
        shared = f", {launch.shared_bytes}" if launch.shared_bytes else ""
        values = ", ".join(parameter.text for parameter in self.parameters)
        shape = f"<<<{shape_text(launch.grid)}, {shape_text(launch.block)}{shared}>>>"
        return f"{shape}({values})" if values else shape


@dataclass(eq=False)
class Entry:
    browser: Browser
    call: r.Call
    actions: list[Action]
    divergence: r.Divergence | None

    @property
    def function(self) -> r.Function:
        return self.browser.trace.function_of(self.call)

    @property
    def thread(self) -> r.Thread:
        return self.browser.trace.get(r.Thread, self.call.thread)

    @property
    def failed(self) -> bool:
        return self.call.status != 0

    @property
    def status(self) -> str:
        return self.status_text(self.call.status)

    def status_text(self, status: int | None) -> str:
        return NEVER_RETURNED if status is None else status_name(self.function.name, status)

    @property
    def launches(self) -> list[Action]:
        return [action for action in self.actions if action.step.kind == "launch"]

    @property
    def operates(self) -> bool:
        return any(action.step.kind in r.OPERATIONS for action in self.actions)

    @property
    def stack(self) -> list[r.Frame]:
        return stack_of(self.browser.trace, self.call.id)

    @property
    def caller(self) -> str:
        kernels = (action.kernel.demangled for action in self.actions if action.kernel)
        return caller_text(self.browser.trace, self.call.id, next(kernels, ""))

    @property
    def verdict(self) -> str | None:
        """The worst of its operations' verdicts, a divergence of the call itself counting as one."""
        found = [action.verdict.verdict for action in self.actions if action.verdict]
        if self.divergence:
            found.append("untranslated" if self.divergence.unsupported else "different")
        return max((verdict for verdict in found if verdict in SEVERITY), key=SEVERITY.index, default=None)

    @cached_property
    def ranges(self) -> list[str]:
        """The NVTX ranges that it is in, the outermost first."""
        names: list[str] = []
        inner = self.call.range
        while inner is not None and len(names) < _DEEPEST_RANGE:
            _, inner, name = self.browser.trace.get(r.Range, inner)
            names.insert(0, name)
        return names

    @cached_property
    def step_before(self) -> int:
        return step_before(self.browser.trace, self.call.id)

    @cached_property
    def arguments(self) -> list[Argument]:
        stored = self.browser.trace.arguments_of(self.call)
        if (logged := logged_arguments(stored)) is not None:
            return [Argument(name, "", text, ()) for name, text in logged]
        return [self._placed(shown) for shown in describe(self.function.name, stored)]

    @property
    def values(self) -> dict[str, Any]:
        """The arguments, for JSON."""
        stored = self.browser.trace.arguments_of(self.call)
        logged = logged_arguments(stored)
        return as_json(self.function.name, stored) if logged is None else dict(logged)

    @property
    def argument_text(self) -> str:
        return ", ".join(f"{argument.name}={argument.text}" for argument in self.arguments)

    def _placed(self, shown: Shown) -> Argument:
        places = []

        def locate(found: re.Match[str]) -> str:
            addresses, process = self.browser.addresses, self.thread.process
            if found[1] and (place := addresses.place(int(found[1], 16), process, self.step_before)):
                places.append(place)
                return str(place)
            return found[0]

        text = _STRING_OR_ADDRESS.sub(locate, shown.text)
        return Argument(shown.name, shown.type, "→" * shown.output + text, tuple(places))
