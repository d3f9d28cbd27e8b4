"""The import that a call instruction names, however the program was linked."""

import subprocess

import pytest

from zluda_trace.tracer.images.elf import Elf
from zluda_trace.tracer.images.symbols import import_called

LIBRARY = """char *first(void) { return __builtin_return_address(0); }
char *second(void) __attribute__((alias("first")));
"""
PROGRAM = """#include <stdio.h>
extern char *first(void), *second(void), __ehdr_start[];
__attribute__((noinline)) static char *own(void) { return __builtin_return_address(0); }
int main(void) {
    char *(*volatile pointer)(void) = second, *returned[] = {first(), second(), pointer(), own()};
    for (int i = 0; i < 4; i++) printf("%td\\n", returned[i] - __ehdr_start);
}
"""


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt"])
def test_a_call_is_named_only_if_it_goes_through_an_import(tmp_path, flags):
    library, program = tmp_path / "lib.so", tmp_path / "program"
    for source, arguments in (
        (LIBRARY, ["-shared", "-fPIC", "-o", library]),
        (PROGRAM, ["-xnone", library, *flags.split(), "-o", program]),
    ):
        subprocess.run(["cc", "-xc", "-", *arguments], input=source, text=True, check=True)
    elf = Elf.open(program)
    offsets = [elf.load_address + int(line) for line in subprocess.check_output(program).split()]
    assert [import_called(elf, offset) for offset in offsets] == ["first", "second", None, None]
