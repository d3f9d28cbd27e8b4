/* What a C compiler is told differently on each system. */
#pragma once
#define EXPORT __attribute__((visibility("default")))

/* For a hot loop: the loader picks the copy with the widest vectors that the processor has. */
#define VECTORISED __attribute__((target_clones("arch=skylake-avx512", "avx2", "default"), optimize("O3")))

/* In inline assembly, these go around read-only data. */
#define BEGIN_READ_ONLY ".pushsection .rodata\n"
#define END_READ_ONLY ".popsection\n"
