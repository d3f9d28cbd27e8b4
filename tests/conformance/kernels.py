"""Packs forms that take the same inputs into one kernel, and runs such a kernel on a device."""

import struct
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np

from tests.conformance import images, values
from tests.conformance.values import CASES, KINDS
from zluda_trace.translate.device import Launch, Program

HARNESS = Template(Path(__file__).with_name("harness.ptx").read_text())
BLOCK = 64
COLUMN = 8 * CASES
MOST_FORMS = 32
MOST_CODE = 3000
"""Characters. The time that a compiler takes grows faster than the kernel."""
HANDLE = 0x5A17


def pack(forms):
    groups = defaultdict(list)
    for form in forms:
        groups[form.inputs, form.texture, form.buffer, form.setting, form.name if form.alone else ""].append(
            form
        )
    packs = []
    for group in groups.values():
        most = max(1, min(MOST_FORMS, MOST_CODE * len(group) // sum(len(form.code) for form in group)))
        packs += [group[at : at + most] for at in range(0, len(group), most)]
    return packs


def _declare(register, kind):
    return f".reg .{'pred' if kind == 'pred' else f'b{KINDS[kind].bits}'} {register};"


def _load(register, kind, column):
    bits = KINDS[kind].bits
    if kind == "pred":
        return f"ld.global.b32 %flag, [%in32+{column * COLUMN}]; setp.ne.u32 {register}, %flag, 0;"
    return f"ld.global.b{bits} {register}, [%in{bits}+{column * COLUMN}];"


def _store(register, kind, column):
    bits = KINDS[kind].bits
    if kind == "pred":
        return f"selp.u32 %flag, 1, 0, {register}; st.global.b32 [%out32+{column * COLUMN}], %flag;"
    return f"st.global.b{bits} [%out{bits}+{column * COLUMN}], {register};"


def source(forms):
    lines = [
        f"{_declare(f'%x{i}', kind)} {_load(f'%x{i}', kind, i)}" for i, kind in enumerate(forms[0].inputs)
    ]
    column = 0
    for form in forms:
        lines += ["{", " ".join(_declare(f"%r{i}", kind) for i, kind in enumerate(form.results)), form.code]
        lines += [_store(f"%r{i}", kind, column + i) for i, kind in enumerate(form.results)]
        lines.append("}")
        column += len(form.results)
    target, block, cluster = forms[0].setting
    return HARNESS.substitute(
        body="\n".join("    " + line for line in lines),
        target=target,
        block=block,
        shared_bytes=64 * block,
        directives=f".reqnctapercluster {cluster}" * (cluster > 1),
    )


class Bench:
    """Runs packs of forms on one device. Packs that differ only in their texture or buffer share a module."""

    def __init__(self, device, cases=CASES):
        self.device, self.cases, self.modules = device, cases, {}

    def run(self, forms):
        """For each form, an array for each of its results. Raises `Untranslated` or `KernelFault`."""
        device, text = self.device, source(forms)
        if text not in self.modules:
            self.modules[text] = device.load(Program(ptx=text))
        self.modules[text].prepare("forms")
        kinds = [kind for form in forms for kind in form.results]
        data = b"".join(column.tobytes().ljust(COLUMN, b"\0") for column in values.inputs(forms[0].inputs))
        mapped = [device.map(size) for size in (len(data), len(kinds) * COLUMN, 64 * CASES)]
        if forms[0].buffer:
            mapped.append(device.map(len(forms[0].buffer)))
            device.write(mapped[-1], forms[0].buffer)
        params = struct.pack("<4Q", *[*mapped, HANDLE][:4])
        _, block, cluster = forms[0].setting
        grid = -(-self.cases // (block * cluster)) * cluster
        try:
            device.write(mapped[0], data)
            if forms[0].texture:
                mapped.append(self._bind(forms[0].texture))
            launch = Launch((grid, 1, 1), (block, 1, 1), params, timeout=120)
            self.modules[text].launch("forms", launch)
            results = device.read(mapped[1], len(kinds) * COLUMN)
        finally:
            if forms[0].texture:
                device.bind_texture(HANDLE, None)
            for address in mapped:
                device.unmap(address)
        columns = (
            np.frombuffer(results, f"u{KINDS[kind].bits // 8}", self.cases, i * COLUMN)
            for i, kind in enumerate(kinds)
        )
        return [[next(columns) for _ in form.results] for form in forms]

    def _bind(self, texture):
        data = images.texels(texture)
        if texture.resource == "array":
            address = self.device.map_array(texture.shape, len(data))
        else:
            address = self.device.map(len(data))
        self.device.write(address, data)
        self.device.bind_texture(HANDLE, replace(texture, address=address))
        return address

    def close(self):
        for module in self.modules.values():
            module.unload()
