/* A program that imports extension.c. */
#include "common.h"

void compute(void);

void start(void) { compute(), ExitProcess(0); }
