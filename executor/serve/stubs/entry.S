// Every stub jumps here, also from the other libraries, and so comes to `dispatch`.
#include "assembly.h"

    exported zluda_trace_enter
    jmp enter
    exported_end zluda_trace_enter
