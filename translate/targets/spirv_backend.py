"""LLVM's SPIR-V back end, which gets a process of its own for each module.

It keeps block numbers in a static table, so a second module in one process may come out with clashing ids.
And it meets what it cannot translate with a crash. That process imports this file, which is outside
`spirv/` so that it need not import the whole compiler.
"""

from zluda_trace.common.worker import WorkerLost, call_in_worker


def emit(ir: str, assembly: bool) -> bytes:
    """Raises `ValueError` with what LLVM said."""
    try:
        return call_in_worker(_emit, ir, assembly)
    except (WorkerLost, RuntimeError) as error:
        raise ValueError(" ".join(str(error).split())[:300]) from None


def _emit(ir: str, assembly: bool) -> bytes:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(ir)
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=0)
    return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))
