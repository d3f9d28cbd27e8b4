"""Finding device code in a file, and choosing the PTX that matches what a GPU ran."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from zluda_trace.common.ptx.architecture import Architecture, newest_ptx_architecture, ptx_architecture
from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.tracer.images import elf, fatbin, pe
from zluda_trace.tracer.images.architecture import Targets
from zluda_trace.tracer.images.cubin import Cubin
from zluda_trace.tracer.images.errors import ImageError

_FATBIN_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_DEVICE_RUNTIME = b"_cuda_device_runtime_cu_"


@dataclass(frozen=True)
class Code:
    """One module, as it is for one GPU."""

    ptx: bytes | None = None
    cubin: bytes | None = None
    """The machine code for that GPU; None where the driver would compile the PTX."""
    binary: bytes | None = None
    """What to give a CUDA driver: the image, less the code for other GPUs. None if that is just `ptx`."""
    note: str = ""
    """Why there is no PTX, or how it differs from the machine code."""

    @cached_property
    def outline(self) -> Cubin | PtxOutline:
        """The kernels, their parameters and the variables."""
        return Cubin(self.cubin) if self.cubin else PtxOutline(self.ptx or b"")


def kind_of(image: bytes | memoryview) -> str:
    """`fatbin`, `cubin` or `ptx`."""
    head = bytes(image[:4])
    return "fatbin" if head == fatbin.MAGIC else "cubin" if head == elf.MAGIC else "ptx"


def is_code(image: bytes) -> bool:
    """Whether it has the marks of one of those. PTX has no magic number, but must state its version."""
    return kind_of(image) != "ptx" or b".version" in image


def host_binary(path: Path) -> elf.Elf | pe.Pe | None:
    """None if the file is no program, library or object file."""
    with path.open("rb") as file:
        head = file.read(4)
    if head.startswith(pe.MAGIC):
        return pe.Pe.open(path)
    return binary if head == elf.MAGIC and not (binary := elf.Elf.open(path)).is_cubin else None


def images_in(path: Path) -> Iterator[bytes | memoryview]:
    """The modules in a file: PTX, a fatbin, a cubin, or a program, library or object file with fatbins."""
    try:
        if host := host_binary(path):
            for name in _FATBIN_SECTIONS:
                yield from fatbin.split(host.section(name) or b"")
        elif kind_of(data := path.read_bytes()) == "fatbin":
            yield from fatbin.split(data)
        elif is_code(data):
            yield data
        else:
            raise ImageError("neither PTX, a fatbin, a cubin nor an ELF or PE binary")
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from error


def choose(image: bytes | memoryview, capability: int | None = None, *, force_ptx: bool = False) -> Code:
    """The code that a GPU of this compute capability (90 for 9.0) runs, and the PTX nearest to it.

    With no capability, the newest PTX is taken. `force_ptx` is the driver's CUDA_FORCE_PTX_JIT.
    """
    kind = kind_of(image)
    if kind == "ptx":
        return Code(ptx=bytes(image).partition(b"\0")[0])
    if kind == "cubin":
        cubin = Cubin(data := bytes(image))
        ptx = cubin.ptx
        note = "" if ptx else f"the module is a cubin for {cubin.architecture}, which holds no PTX"
        return Code(ptx if ptx and ptx_architecture(ptx) else None, data, data, note)
    return _choose_entries(fatbin.entries(image), capability, force_ptx)


def ptx_alone(entry: fatbin.Entry) -> Code:
    """A module of just this PTX."""
    return Code(entry.data(), binary=fatbin.join([entry]))


def layer_choices(image: bytes) -> dict[int, fatbin.Entry]:
    """What a translation layer can run of an image, by target: any PTX in it, whatever the device.

    ZLUDA takes the last that it can parse, so that comes last.
    """
    if kind_of(image) != "fatbin":
        return {}
    entries = [entry for entry in fatbin.entries(image) if entry.kind == "ptx"]
    last = {entry.architecture.number: entry for entry in entries}
    kept = (entry for entry in entries if entry is last[entry.architecture.number])
    return {entry.architecture.number: entry for entry in kept}


def targets_of(image: bytes | memoryview) -> Targets:
    if kind_of(image) == "fatbin":
        return Targets.of((entry.kind, entry.architecture) for entry in fatbin.entries(image))
    target = newest_ptx_architecture(choose(image).ptx or b"")
    return Targets(frozenset([target] if target else []))


def own_parts(parts: Sequence[bytes]) -> list[bytes]:
    """A link's modules, less NVIDIA's device runtime, whose one PTX is the newest and serves any device."""
    return [part for part in parts if len(parts) == 1 or _DEVICE_RUNTIME not in (choose(part).ptx or b"")]


def _choose_entries(entries: list[fatbin.Entry], capability: int | None, force_ptx: bool) -> Code:
    def entry_for(kind: str, architecture: Architecture | None) -> fatbin.Entry | None:
        return next((e for e in entries if (e.kind, e.architecture) == (kind, architecture)), None)

    targets = Targets.of((e.kind, e.architecture) for e in entries if e.kind == "ptx" or not force_ptx)
    if capability is None and targets.ptx:
        capability = max(targets.ptx).number
    ran = entry_for("cubin", targets.cubin_for(capability))
    source = entry_for("ptx", targets.ptx_for(capability))
    kept = [entry for entry in entries if entry is ran or entry is source]
    cubin = ran.data() if ran else None
    ptx = source.data() if source else Cubin(cubin).ptx if cubin else None
    note = "" if ptx and not source else _note(entries, ran, source, capability)
    return Code(ptx, cubin, fatbin.join(kept or entries), note)


def _note(
    entries: list[fatbin.Entry], ran: fatbin.Entry | None, source: fatbin.Entry | None, capability: int | None
) -> str:
    if not source:
        held = sorted({entry.architecture for entry in entries if entry.kind == "cubin"})
        if held:
            return f"the fatbin has no PTX, only machine code for {', '.join(map(str, held))}"
        return "the fatbin has no PTX and no machine code"
    if ran and ran.architecture != source.architecture:
        return f"no PTX matches the {ran.architecture} code that ran: this is for {source.architecture}"
    if not ran and capability and not source.architecture.runs_on(capability, compiled=False):
        return (
            f"nothing in the fatbin is for {Architecture(capability)}: this PTX is for {source.architecture}"
        )
    return ""
