#include "clock.h"

#include <windows.h>

enum { SECOND = 1000000000, TIMER_UNIT = 100, HIGH_RESOLUTION = 2 };

uint64_t monotonic_ns(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * SECOND + ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

/* `Sleep` would take up to 16 ms. */
void sleep_ns(uint64_t nanoseconds) {
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    LARGE_INTEGER from_now = {.QuadPart = -(int64_t)(nanoseconds / TIMER_UNIT) - 1};
    if (timer && SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE)) WaitForSingleObject(timer, INFINITE);
    else Sleep(nanoseconds / 1000000 + 1);
    if (timer) CloseHandle(timer);
}
