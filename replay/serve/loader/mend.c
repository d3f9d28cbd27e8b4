// When Frida attaches before libc is set up, the loader resets the main thread's pointers to the ctype tables.
#include <locale.h>

__attribute__((constructor)) static void mend(void) { uselocale(uselocale((locale_t)0)); }
