"""Writes docs/instructions.md from the table of rules and from what the targets make of `examples.ptx`.

A rule that has no example there is shown by its first conformance form, so a new rule needs none.

python -m tests.conformance.page > docs/instructions.md
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from string import Template

from tests.conformance import forms, kernels
from tests.conformance.form import all_entries, all_rules
from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.lowering.rules import find
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget
from zluda_trace.translate.targets.gpu_compiler import compile_kernel, make_target

HERE = Path(__file__).parent
KERNEL = Template((HERE / "example_kernel.ptx").read_text())
TARGETS = {"CPU": "cpu", "RDNA": "gfx1100", "CDNA": "gfx942", "NVPTX": "sm_90", "SPIR-V": "spirv"}
BITS = {"h": 16, "r": 32, "s": 32, "d": 64, "g": 64}
MOST_NAMES = 6
BOOKKEEPING = re.compile(r"s_(wait|delay_alu|nop|clause|endpgm|code_end|mov|sendmsg|set_inst)|v_mov_b32")


def sections():
    found = {}
    for section in (HERE / "examples.ptx").read_text().split("\n\n")[1:]:
        title, *examples = section.strip().splitlines()
        found[title.removeprefix("// ")] = examples
    return found


def module(example, with_code=True):
    loads, stores = [], []
    for register in dict.fromkeys(re.findall(r"%(?:[phrd]\d+|[sg])\b", example)):
        bits, place = BITS.get(register[1], 32), "%flag" if register[1] == "p" else register
        if len(register) < 4:
            loads.append(f"ld.volatile.shared.b{bits} {place}, [%at];")
            loads += [f"setp.ne.u32 {register}, %flag, 0;"] * (place != register)
        else:
            stores += [f"selp.u32 %flag, 1, 0, {register};"] * (place != register)
            stores.append(f"st.volatile.shared.b{bits} [%at], {place};")
    # With nothing to store or load, the address would be missing from the kernel that is compared with.
    lines = [*loads, example if with_code else "", *stores, "st.volatile.shared.b32 [%at], 0;"]
    return ptx.index(KERNEL.substitute(body="\n".join(lines)))


def rules_of(example):
    plan = prepare(module(example), "example")
    return {find(i.opcode, i.modifiers).meaning for i in plan.routines["example"].instructions}


@cache
def rules_with_examples():
    return {rule for examples in sections().values() for example in examples for rule in rules_of(example)}


def forms_as_examples():
    """For each rule that `examples.ptx` does not show, the first form that uses it."""
    missing = {rule.meaning for _, rule in all_rules()} - rules_with_examples()
    found = {}
    for form in forms.every_form() if missing else ():
        for rule in sorted(form.rules & missing, key=lambda rule: rule.__name__):
            found.setdefault(rule, form)
    return found


def status(source, arch):
    (kernel,) = source.kernels
    try:
        if arch == "cpu":
            lower(CpuTarget(prepare(source, kernel), host()))
        else:
            lower(make_target(source, kernel, arch))
    except Untranslated:
        return "no"
    return "yes"


@cache
def _mnemonics(text, arch, exact):
    stages = {}
    with suppress(Untranslated):  # The assembly is there before a linker is wanted.
        compile_kernel(ptx.index(text), "example", arch, stages, exact)
    names = re.findall(r"(?:^\t|:: )([a-z]+_\w+)", stages[".s"].decode(), re.MULTILINE)
    names = (re.sub(r"_e(32|64)$|dual_", "", name) for name in names)
    return Counter(name for name in names if not BOOKKEEPING.match(name))


def amd_instructions(example, arch=TARGETS["RDNA"], exact=True):
    if status(module(example), arch) == "no":
        return ""
    whole, frame = (_mnemonics(module(example, each).text, arch, exact) for each in (True, False))
    added = whole - frame
    if len(added) <= MOST_NAMES:
        return ", ".join(f"`{name}`" + f" ×{n}" * (n > 1) for name, n in sorted(added.items())) or "none"
    commonest = sorted(added, key=lambda name: (-added[name], name))[:3]
    return f"{added.total()} in all, most often " + ", ".join(f"`{name}`" for name in commonest)


def code(text):
    return "`" + text.replace("%", "").replace("|", "\\|") + "`"


def _table(title, rows):
    """Each row is a text, the module that holds it, and what it becomes on RDNA."""
    yield from ("", f"### {title}", "", f"| Example | {' | '.join(TARGETS)} | On {TARGETS['RDNA']} |")
    yield "|---" * (len(TARGETS) + 2) + "|"
    for text, source, on_amd in rows:
        cells = [code(text.rstrip(";")), *(status(source, arch) for arch in TARGETS.values()), on_amd]
        yield f"| {' | '.join(cells)} |"


def page():
    lines = [(HERE / "page.md").read_text().rstrip()]
    for title, examples in sections().items():
        lines += _table(title, [(each, module(each), amd_instructions(each)) for each in examples])
    if others := forms_as_examples().values():
        lines += _table("Others", [(form.name, ptx.index(kernels.source([form])), "") for form in others])
    patterns = defaultdict(dict)
    for _, entry in all_entries():
        if "#" not in entry.pattern:
            pattern = re.sub(r"m64n8(k\d+)\S*", r"m64nN\1", entry.pattern)
            patterns[entry.meaning.__module__.partition(".")[2]][pattern] = None
    lines += [
        "",
        "## Every accepted form",
        "",
        "`a|b` is a choice, braces mark what is optional, and the order is free.",
        "N is a multiple of 8 up to 256.",
    ]
    for source, accepted in sorted(patterns.items()):
        lines += ["", f"In `{source.replace('.', '/')}.py`:", "", "```"]
        lines += [*(" ".join(pattern.split()) for pattern in sorted(accepted)), "```"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
