"""LLVM's SPIR-V back end, which gets a process of its own for each module.

It keeps block numbers in a static table, so a second module in one process may come out with clashing ids.
And it meets what it cannot translate with a crash. This file is also that process's program.
"""

import subprocess
import sys


def emit(ir: str, assembly: bool) -> bytes:
    """Raises `ValueError` with the last line of LLVM's output."""
    command = [sys.executable, "-P", __file__, "assembly" if assembly else "object"]
    done = subprocess.run(command, input=ir.encode(), capture_output=True)
    if done.returncode:
        words = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
        raise ValueError(words[-1][:300])
    return done.stdout


def _main() -> None:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(sys.stdin.read())
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=0)
    wants_text = sys.argv[1] == "assembly"
    sys.stdout.buffer.write(
        machine.emit_assembly(module).encode() if wants_text else machine.emit_object(module)
    )


if __name__ == "__main__":
    _main()
