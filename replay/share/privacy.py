"""What a copy of a trace leaves out, so that it can be made public."""

import getpass
import json
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.command_lines import LEFT_OUT, SETTINGS, ArgumentValues, program_of
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_HOME = r"(?:/(?:var/)?home|/Users|[A-Za-z]:\\+Users)[/\\]+(?P<user>[^/\\\s\"'\0:;]+)|(?<![\w.])/root\b"
_NVIDIA_FILE = re.compile(
    r"lib(cu(blas|dnn|fft|sparse|solver|rand|tensor|da\b|dart|file)|nccl|npp|nv[a-zA-Z]+)"
)
_VALUE_KEYS = ("recorded", "replayed", "pattern", "max_abs", "max_rel")
_OUR_KEYS = ("backend", "capture", "criteria", "source", "excerpt", "examined", "only")
"""Meta whose values are our own words, or a replay's options."""
_FACTS = ("gpus", "driver", "toolkit", "os", "name", "version", "arch")
"""Keys of the machine report. A command line that agrees with one of them is not its source."""
_SENTENCES = ("lacks", "untracked")
"""Keys of a step's detail."""
_NAMES_CODE = re.compile(r"Register|Get(Function|Kernel|Global|Managed|Unified|\w+Ref|Proc|DriverEntry|Name)")


@dataclass
class Privacy:
    """The default leaves everything in."""

    anonymous: bool = False
    """No home paths, and no names of users or hosts."""
    no_library_code: bool = False
    no_data: bool = False
    names: set[str] = field(default_factory=set)
    values: ArgumentValues | None = None
    """What is hidden of the command lines. None keeps them."""

    @classmethod
    def for_publishing(
        cls,
        trace: Trace,
        *,
        no_data: bool = False,
        keep_arguments: bool = False,
        others: Sequence[Trace] = (),
    ) -> "Privacy":
        metas = json.dumps([each.meta for each in (trace, *others)])
        names = {found["user"] for found in re.finditer(_HOME, metas) if found["user"]}
        with suppress(KeyError, OSError):
            names.add(getpass.getuser())
        names |= {platform.node(), platform.node().partition(".")[0]}
        values = None if keep_arguments else ArgumentValues(trace, *others)
        return cls(True, True, no_data, {name for name in names if len(name) > 1}, values)

    def text(self, text: str) -> str:
        return self._unnamed(self.values.hidden(text) if self.values else text)

    def _unnamed(self, text: str) -> str:
        if not self.anonymous:
            return text
        text = self.paths(text)
        for name in sorted(self.names, key=len, reverse=True):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "anonymous", text)
        return text

    def paths(self, text: str) -> str:
        if not self.anonymous:
            return text
        home = str(Path.home())
        return re.sub(_HOME, "~", re.sub(rf"{re.escape(home)}\b", "~", text) if len(home) > 1 else text)

    def holds_paths(self, data: bytes) -> bool:
        return self.masked_code(data) != data

    def masked(self, data: bytes) -> bytes:
        """With home paths overwritten in place, so that offsets into it stay true."""
        if not self.anonymous:
            return data
        home = re.escape(str(Path.home())) + r"\b|" if len(str(Path.home())) > 1 else ""
        return re.sub((home + _HOME).encode(), lambda found: b"/".ljust(len(found[0]), b"_"), data)

    def masked_code(self, data: bytes) -> bytes:
        return self.masked(self.values.masked_paths(data) if self.values else data)

    def check_data(self, data: bytes, where: str) -> None:
        """What a kernel works on cannot be masked: the copy would replay otherwise."""
        if self.values and not self.no_data and self.values.found_in(data):
            raise ReplayError(
                f"a value from the program's command line is also in {where}, so nothing was written. "
                "--keep-arguments lets such values through; `bundle --no-data` leaves out all data"
            )

    def value(self, value: Any, *, fact: bool = False) -> Any:
        """Any JSON value, with `text` applied to each string in it. A `fact` keeps short values."""
        if isinstance(value, dict):
            return {key: self.value(item, fact=fact or key in _FACTS) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, fact=fact) for item in value]
        if not isinstance(value, str):
            return value
        return self._unnamed(self.reason(value)) if fact else self.text(value)

    def meta(self, meta: r.Json) -> r.Json:
        cleaned = {key: value if key in _OUR_KEYS else self.value(value) for key, value in meta.items()}
        if isinstance(patch := meta.get("patch"), str):
            cleaned["patch"] = self.code(patch)
        if isinstance(command := meta.get("command"), list):
            cleaned["command"] = self.command([str(word) for word in command], command)
        if self.values:
            cleaned |= {key: LEFT_OUT for key in SETTINGS if meta.get(key)}
        return cleaned

    def code(self, ptx: str) -> str:
        if not self.anonymous:
            return ptx
        ptx = re.sub(r"(\.file\s+\d+)([^\n]*)", lambda found: found[1] + self._strings(found[2]), ptx)
        return re.sub(r'"[^"\n]*"', lambda found: self._unnamed(found[0]), self.paths(ptx))

    def _strings(self, text: str) -> str:
        return re.sub(r'"([^"]*)"', lambda found: f'"{self.text(found[1])}"', text)

    def command(self, words: list[str], recorded: object) -> list[str]:
        return [self._unnamed(word) for word in (program_of(words, recorded) if self.values else words)]

    def arguments(self, trace: Trace, call: r.Call) -> bytes:
        if self.no_data:
            return b""
        function = trace.function_of(call)
        blob = call.arguments
        if self.values and self.values.may_be_in(blob) and not _NAMES_CODE.search(function.name):
            arguments, known = trace.arguments_of(call), find(function.name)
            for side in (arguments.inputs, arguments.outputs):
                for name, data in side.items():
                    slot = known.slot.get(name) if known else None
                    if not slot or slot.shape in ("string", "strings") or self.values.found_in(data):
                        side[name] = self.values.masked(data)
            blob = arguments.encode(function.pointees)
        return self.masked(blob)

    def frame(self, frame: r.Frame) -> r.Frame:
        if not self.anonymous:
            return frame
        file, library = (
            path and self.text(PureWindowsPath(path).name) for path in (frame.file, frame.library)
        )
        return frame._replace(
            function=frame.function and self.paths(frame.function), file=file, library=library
        )

    def step(self, step: r.Step) -> r.Step:
        if step.detail:
            step = step._replace(
                detail=step.detail
                | {key: self.reason(str(step.detail[key])) for key in _SENTENCES if key in step.detail}
            )
        if not self.no_data:
            # Masked text would differ from what a replay prints, so it counts as not captured.
            printed = step.printed or b""
            private = self.masked(self.values.masked(printed) if self.values else printed) != printed
            return step._replace(printed=None) if private else step
        detail = step.detail and {key: value for key, value in step.detail.items() if key != "pattern"}
        return step._replace(captured=False, printed=None, detail=detail)

    def verdict(self, verdict: r.Verdict) -> r.Verdict:
        if not self.no_data:
            return verdict._replace(reason=self.reason(verdict.reason), detail=self._detail(verdict.detail))
        detail = {key: value for key, value in (verdict.detail or {}).items() if key in ("blockers", "hints")}
        outputs = (verdict.detail or {}).get("outputs", ())
        detail["outputs"] = [dict(output) | dict.fromkeys(_VALUE_KEYS) for output in outputs]
        plain = verdict.verdict == "untranslated" or not verdict.reason
        reason = self.reason(verdict.reason) if plain else "the values are left out"
        return verdict._replace(reason=reason, detail=self._detail(detail))

    def divergence(self, divergence: r.Divergence) -> r.Divergence:
        hides = self.no_data and divergence.recorded == divergence.replayed
        return divergence._replace(reason="an answer differs" if hides else self.text(divergence.reason))

    def _detail(self, detail: r.Json | None) -> r.Json | None:
        cleaned: r.Json | None = json.loads(self.paths(json.dumps(detail)))
        for key in ("printed", "hints", "blockers"):
            if cleaned and key in cleaned:
                cleaned[key] = self.value(cleaned[key], fact=key != "printed")
        return cleaned

    def reason(self, reason: str) -> str:
        """It may quote a source file's name or an assertion. Short values may be our own words."""
        return self.paths(self.values.distinctive_hidden(reason) if self.values else reason)

    def withholds(self, trace: Trace, module: r.Module, launching_calls: Iterable[int]) -> bool:
        """Whether this is NVIDIA's library code: by its file, or by who loads or launches it."""
        if not self.no_library_code:
            return False
        if _NVIDIA_FILE.match(str(module.detail.get("origin", "")).rpartition("/")[2]):
            return True
        return any(_under_library(trace, call) for call in filter(None, (module.call, *launching_calls)))


def _under_library(trace: Trace, call_id: int | None) -> bool:
    while call_id and (found := trace.find_by(r.Call, "id", call_id)):
        if trace.function_of(found[0]).library not in ("driver", "runtime", "nvtx"):
            return True
        call_id = found[0].parent if (found[0].parent or 0) < call_id else None
    return False
