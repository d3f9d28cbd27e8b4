"""What a copy of a trace leaves out, so that it can be made public."""

import getpass
import json
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_HOME = r"(?:/(?:var/)?home|/Users|[A-Za-z]:\\+Users)[/\\]+(?P<user>[^/\\\s\"'\0:;]+)|(?<![\w.])/root\b"
_NVIDIA_FILE = re.compile(
    r"lib(cu(blas|dnn|fft|sparse|solver|rand|tensor|da\b|dart|file)|nccl|npp|nv[a-zA-Z]+)"
)
_VALUE_KEYS = ("recorded", "replayed", "pattern", "max_abs", "max_rel")
_OUR_KEYS = ("backend", "capture", "criteria", "source")
"""Meta whose values are our own words."""


@dataclass
class Privacy:
    """The default leaves everything in."""

    anonymous: bool = False
    """No home paths, and no names of users or hosts."""
    no_library_code: bool = False
    no_data: bool = False
    names: set[str] = field(default_factory=set)

    @classmethod
    def for_publishing(cls, trace: Trace, *, no_data: bool) -> "Privacy":
        names = {found["user"] for found in re.finditer(_HOME, json.dumps(trace.meta)) if found["user"]}
        with suppress(KeyError, OSError):
            names.add(getpass.getuser())
        names |= {platform.node(), platform.node().partition(".")[0]}
        return cls(True, True, no_data, {name for name in names if len(name) > 1})

    def text(self, text: str) -> str:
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
        return self.masked(data) != data

    def masked(self, data: bytes) -> bytes:
        """With home paths overwritten in place, so that offsets into it stay true."""
        if not self.anonymous:
            return data
        home = re.escape(str(Path.home())) + r"\b|" if len(str(Path.home())) > 1 else ""
        return re.sub((home + _HOME).encode(), lambda found: b"/".ljust(len(found[0]), b"_"), data)

    def value(self, value: Any) -> Any:
        """Any JSON value, with `text` applied to each string in it."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def meta(self, meta: r.Json) -> r.Json:
        cleaned = {key: value if key in _OUR_KEYS else self.value(value) for key, value in meta.items()}
        if isinstance(patch := meta.get("patch"), str):
            cleaned["patch"] = self.code(patch)
        if self.no_data and isinstance(command := cleaned.get("command"), list):
            cleaned["command"] = command[:1]
        return cleaned

    def code(self, ptx: str) -> str:
        return (
            re.sub(r'"[^"\n]*"', lambda found: self.text(found[0]), self.paths(ptx))
            if self.anonymous
            else ptx
        )

    def command(self, words: list[str]) -> list[str]:
        return [self.text(word) for word in words[: 1 if self.no_data else None]]

    def arguments(self, call: r.Call) -> bytes:
        return b"" if self.no_data else self.masked(call.arguments)

    def step(self, step: r.Step) -> r.Step:
        if not self.no_data:
            return step._replace(printed=step.printed and self.masked(step.printed))
        detail = step.detail and {key: value for key, value in step.detail.items() if key != "pattern"}
        return step._replace(captured=False, printed=None, detail=detail)

    def verdict(self, verdict: r.Verdict) -> r.Verdict:
        if not self.no_data:
            return verdict._replace(reason=self.paths(verdict.reason), detail=self._detail(verdict.detail))
        detail = {key: value for key, value in (verdict.detail or {}).items() if key in ("blockers", "hints")}
        outputs = (verdict.detail or {}).get("outputs", ())
        detail["outputs"] = [dict(output) | dict.fromkeys(_VALUE_KEYS) for output in outputs]
        plain = verdict.verdict == "untranslated" or not verdict.reason
        reason = self.paths(verdict.reason) if plain else "the values are left out"
        return verdict._replace(reason=reason, detail=self._detail(detail))

    def divergence(self, divergence: r.Divergence) -> r.Divergence:
        hides = self.no_data and divergence.recorded == divergence.replayed
        return divergence._replace(reason="an answer differs" if hides else self.text(divergence.reason))

    def _detail(self, detail: r.Json | None) -> r.Json | None:
        cleaned: r.Json | None = json.loads(self.paths(json.dumps(detail)))
        return cleaned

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
