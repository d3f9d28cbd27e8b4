"""A result as JUnit XML: one test case an operation, so that a folder of traces is a regression suite."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from zluda_trace.common.text import one_line
from zluda_trace.replay.compare.report import Report, readable_name
from zluda_trace.replay.compare.verdicts import UNJUDGED
from zluda_trace.replay.steps import label

_OUTCOMES = {"different": "failure", "faulted": "error", **dict.fromkeys(UNJUDGED, "skipped")}


def write_junit(report: Report, path: Path) -> None:
    group = one_line(f"{report.trace.path.stem}.{report.backend}")
    suite = Element("testsuite", name=group)

    def add(name: str, outcome: str | None, kind: str, message: str) -> None:
        case = SubElement(suite, "testcase", classname=group, name=one_line(name))
        if outcome:
            SubElement(case, outcome, type=kind, message=one_line(message))

    for verdict in report.operations():
        name = f"call {label(verdict)} {readable_name(report.trace, verdict)}"
        add(name, _OUTCOMES.get(verdict.verdict), verdict.verdict, verdict.reason)
    for call in report.divergent_calls():
        add(f"call {call.id} {call.name}", "failure", "call divergence", call.reason)
    for found in report.unsupported_calls:
        add(f"call {found.first_call} {found.name}", "skipped", found.verdict, found.reason)
    suite.set("tests", str(len(suite)))
    for attribute, outcome in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{outcome}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
