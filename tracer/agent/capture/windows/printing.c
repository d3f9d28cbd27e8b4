/* Device printf. A driver on Windows has a C runtime of its own, so its text cannot be caught. */
#include "../internal.h"

bool redirect_stdout(void) { return false; }
void send_printed(void) {}
void release_printed(void) {}
