/* What LLVM calls where the processor lacks an instruction, and no DLL of Windows has. Generated code finds
 * these among the exports of the process.
 */
    .section .drectve
    .irp name, __chkstk, __extendhfsf2, __truncsfhf2, __truncdfhf2, __divti3, __udivti3, __modti3, __umodti3
    .ascii " -export:\name"
    .endr

/* A fiber's stack is committed whole, so it needs no probing. */
    .text
    .globl __chkstk
__chkstk:
    ret
