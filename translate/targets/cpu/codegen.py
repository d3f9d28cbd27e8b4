"""From IR to x86-64 code."""

from functools import cache

import llvmlite.binding as llvm

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.translate.targets.cpu.machine import Machine

TRIPLE = {"Linux": "x86_64-unknown-linux-gnu", "Windows": "x86_64-pc-windows-msvc-elf"}[SYSTEM]
"""The system's calling convention, and ELF on both, which is what LLVM's JIT linkers know best."""
JIT_LINK = SYSTEM == "Linux"
"""JITLink keeps an object's sections together. On Windows llvmlite has only the older linker, which may put
them out of each other's reach, so there every address takes 64 bits.
"""


def target_machine(machine: Machine, optimised: bool) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    reloc, model = ("pic", "small") if JIT_LINK else ("static", "large")
    return target.create_target_machine(cpu=machine.level, opt=2 * optimised, reloc=reloc, codemodel=model)


_shared_machine = cache(target_machine)


def optimise(ir: str, machine: Machine, optimised: bool = True) -> llvm.ModuleRef:
    backend = _shared_machine(machine, optimised)
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.triple, module.data_layout = TRIPLE, str(backend.target_data)
    module.verify()
    builder = llvm.create_pass_builder(backend, llvm.create_pipeline_tuning_options(2))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if optimised:
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module


def compile_object(ir: str, machine: Machine, optimised: bool) -> bytes:
    code: bytes = _shared_machine(machine, optimised).emit_object(optimise(ir, machine, optimised))
    return code
