"""Results as JUnit XML: one test case an operation, so that a folder of traces is a regression suite."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from zluda_trace.common.outputs import writing
from zluda_trace.common.text import one_line
from zluda_trace.replay.compare.report import Report, readable_name
from zluda_trace.replay.compare.verdicts import UNJUDGED
from zluda_trace.replay.steps import label

CALL_DIVERGENCE = "call divergence"
OUTCOMES = {
    "different": "failure",
    CALL_DIVERGENCE: "failure",
    "faulted": "error",
    **dict.fromkeys(UNJUDGED, "skipped"),
}


class Case(NamedTuple):
    name: str
    outcome: str | None = None
    """`failure`, `error` or `skipped`; None if it passed."""
    kind: str = ""
    message: str = ""


class Judged(NamedTuple):
    """An operation, a call that diverged, or a function's unsupported calls."""

    call: str
    name: str
    """As recorded."""
    readable: str
    verdict: str
    reason: str

    @property
    def case(self) -> Case:
        return Case(
            f"call {self.call} {self.readable}", OUTCOMES.get(self.verdict), self.verdict, self.reason
        )


def judged_in(report: Report) -> Iterator[Judged]:
    for verdict in report.operations():
        readable = readable_name(report.trace, verdict)
        yield Judged(label(verdict), verdict.name, readable, verdict.verdict, verdict.reason)
    for call in report.divergent_calls():
        yield Judged(str(call.id), call.name, call.name, CALL_DIVERGENCE, call.reason)
    for found in report.unsupported_calls:
        yield Judged(str(found.first_call), found.name, found.name, found.verdict, found.reason)


def write_junit(suites: Mapping[str, Iterable[Case]], path: Path) -> None:
    root = Element("testsuites")
    for name, cases in suites.items():
        suite = SubElement(root, "testsuite", name=one_line(name))
        for case in cases:
            element = SubElement(suite, "testcase", classname=one_line(name), name=one_line(case.name))
            if case.outcome:
                SubElement(element, case.outcome, type=case.kind, message=one_line(case.message))
        suite.set("tests", str(len(suite)))
        for attribute, outcome in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(attribute, str(len(suite.findall(f"testcase/{outcome}"))))
    indent(root)
    with writing(path, replace=True) as draft:
        ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)
