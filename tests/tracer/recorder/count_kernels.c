/* CUPTI's count of the kernels that a process ran, appended to the file $KERNEL_COUNT.
 * The driver loads this through CUDA_INJECTION64_PATH.
 */
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

static long kernels;

static void give(uint8_t **buffer, size_t *size, size_t *most) {
    *buffer = malloc(*size = 1 << 20), *most = 0;
}

static void take(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord(buffer, used, &record);) kernels++;
    free(buffer);
}

static void report(void) {
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    FILE *file = fopen(getenv("KERNEL_COUNT"), "a");
    fprintf(file, "%ld\n", kernels);
    fclose(file);
}

int InitializeInjection(void) {
    atexit(report);
    return !cuptiActivityRegisterCallbacks(give, take) &&
           !cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}
