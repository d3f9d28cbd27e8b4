/* As linux/helper_threads.h. A thread that is started while a DLL is loading runs only after that. */
#pragma once
#include <pthread.h>

int start_helper_thread(void *(*main)(void *), void *argument);
