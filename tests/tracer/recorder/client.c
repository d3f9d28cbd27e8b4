/* A program for driver.c that does what its arguments say, in order: `client alloc=4096 add=3 sum`.
 * It loads the driver late, from $DRIVER, and its kernels from $KERNELS.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nvtx3/nvToolsExt.h"

static void *driver, *module;
static uint64_t buffer, table;
static unsigned count;

static void *find(const char *name) {
    if (!driver && !(driver = dlopen(getenv("DRIVER"), RTLD_NOW))) puts(dlerror()), exit(99);
    return dlsym(driver, name);
}

#define CU(name, ...) ((int (*)())find(#name))(__VA_ARGS__)

static int launch(const char *name, uint64_t data, unsigned value, unsigned block) {
    static char ptx[1 << 16];
    void *kernel, *parameters[] = {&data, &count, &value};
    if (!module) {
        fread(ptx, 1, sizeof ptx - 1, fopen(getenv("KERNELS"), "r"));
        CU(cuModuleLoadData, &module, ptx);
        memset(ptx, 0, sizeof ptx); /* the image is the program's again */
    }
    CU(cuModuleGetFunction, &kernel, module, name);
    return CU(cuLaunchKernel, kernel, (count + 255) / 256, 1, 1, block, 1, 1, 0, NULL, parameters, NULL);
}

static void *flood(void *times) {
    int (*get)(void **) = find("cuCtxGetCurrent");
    void *context;
    for (long i = 0; i < (long)times; i++) get(&context);
    return NULL;
}

static void *launch_often(void *times) {
    for (long i = 0; i < (long)times; i++) launch("add", buffer, 1, 256);
    return NULL;
}

static void in_threads(void *(*work)(void *), long times) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, (void *)times);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void print_sum(void) {
    unsigned *data = calloc(count, 4), sum = 0;
    CU(cuMemcpyDtoH_v2, data, buffer, 4ul * count);
    for (unsigned i = 0; i < count; i++) sum = sum * 31 + data[i];
    printf("%u\n", sum);
    free(data);
}

/* Each launch is counted in the file once it has returned. */
static void launch_for_ever(const char *path) {
    FILE *progress = fopen(path, "w");
    for (;;) launch("add", buffer, 1, 256), fputc('.', progress), fflush(progress);
}

/* One child after another launches until it is killed, at a random moment. The nth counts in progress.n. */
static void kill_children(long times) {
    for (long i = 1; i <= times; i++) {
        char path[32];
        struct stat status;
        sprintf(path, "progress.%ld", i);
        pid_t child = fork();
        if (!child) CU(cuMemAlloc_v2, &buffer, 4ul * count), launch_for_ever(path);
        while (stat(path, &status) || !status.st_size) usleep(2000);
        usleep(rand() % 5000);
        kill(child, SIGKILL), waitpid(child, NULL, 0);
    }
}

/* All that a long run would pile up. */
static void churn(long times) {
    for (long i = 0; i < times; i++) {
        uint64_t extra;
        nvtxRangePushA("step");
        CU(cuMemAlloc_v2, &extra, 4ul * count);
        launch("fill", extra, i + 1, 256), launch("add", buffer, 1, 256);
        CU(cuMemFree_v2, extra);
        nvtxRangePop();
    }
}

#define BLAS(name, ...) ((int (*)())dlsym(dlopen(getenv("BLAS"), RTLD_NOW), #name))(__VA_ARGS__)

static void *blas_handle(void) {
    static void *handle;
    if (!handle) BLAS(cublasCreate_v2, &handle);
    return handle;
}

/* Of zeros, into the buffer. blas.c makes each element `answer`. */
static void multiply(unsigned answer) {
    static uint64_t zeros;
    float one = 1, zero = 0;
    if (!zeros) CU(cuMemAlloc_v2, &zeros, 4ul * count);
    BLAS(answer_with, answer, launch);
    BLAS(cublasSgemm_v2, blas_handle(), 0, 0, count, 1, 1, &one, zeros, count, zeros, 1, &zero, buffer, count);
}

static void ignore(int number) {}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char **word = argv + 1; *word; word++) {
        const char *text = strchr(*word, '=') ? strchr(*word, '=') + 1 : "";
        long number = atol(text);
#define IS(name) (!strncmp(*word, name, strcspn(*word, "=")) && strlen(name) == strcspn(*word, "="))
        if (IS("init")) CU(cuInit, number);
        else if (IS("alloc")) CU(cuMemAlloc_v2, &buffer, number), count = number / 4;
        else if (IS("use")) count = number / 4;
        else if (IS("free")) CU(cuMemFree_v2, buffer);
        else if (IS("upload")) CU(cuMemcpyHtoD_v2, buffer + number, "0123456789", 10ul);
        else if (IS("add")) for (long i = 0; i < number; i++) launch("add", buffer, i + 1, 256);
        else if (IS("fill")) launch("fill", buffer, strtoul(text, NULL, 0), 256);
        else if (IS("skip")) buffer += number;
        else if (IS("read-back")) printf("%zu\n", *(size_t *)find("bytes_read_back"));
        else if (IS("churn")) churn(number);
        else if (IS("workspace")) CU(cuMemAlloc_v2, &table, number), BLAS(cublasSetWorkspace_v2, blas_handle(), table, number);
        else if (IS("use-workspace")) buffer = table;
        else if (IS("product")) multiply(number);
        else if (IS("catch")) signal(number, ignore);
        else if (IS("point")) CU(cuMemAlloc_v2, &table, 8ul), CU(cuMemcpyHtoD_v2, table, &buffer, 8ul);
        else if (IS("follow")) launch("follow", table, 1, 256);
        else if (IS("stray")) launch("stray", ~buffer, 1, 256);
        else if (IS("hide")) CU(cuMemAlloc_v2, &table, 16ul), CU(cuMemcpyHtoD_v2, table, &(uint64_t){~buffer}, 8ul);
        else if (IS("peek")) launch("peek", table, 0, 256);
        else if (IS("pinned")) CU(cuMemAllocHost_v2, &buffer, number), count = number / 4;
        else if (IS("host")) buffer = (uint64_t)sbrk(number), count = number / 4;
        else if (IS("view")) CU(cuTexObjectCreate, &table, (uint64_t[18]){2, buffer, 1ul << 32 | 3, 4}, (char[104]){0}, (char[112]){0});
        else if (IS("store")) *(unsigned *)buffer = number;
        else if (IS("export")) CU(cuIpcGetMemHandle, (char[64]){0}, buffer);
        else if (IS("launch")) printf("%d\n", launch(text, buffer, 0, 256));
        else if (IS("misshapen")) printf("%d\n", launch("add", buffer, 0, 0));
        else if (IS("sync")) printf("%d\n", CU(cuCtxSynchronize));
        else if (IS("sum")) print_sum();
        else if (IS("flood")) flood((void *)number);
        else if (IS("flood-threads")) in_threads(flood, number);
        else if (IS("add-threads")) in_threads(launch_often, number);
        else if (IS("for-ever")) launch_for_ever(text);
        else if (IS("seed")) srand(number + 1);
        else if (IS("kill-children")) kill_children(number);
        else if (IS("unheard")) printf("%g\n", ((double (*)())find("cuUnheardOf"))(1l, 2l, 3l, 4l, 5l, 6l, 7l, .5, 8l));
        else if (IS("call")) printf("%d\n", ((int (*)(void))find(text))());
        else if (IS("push")) nvtxRangePushA(text);
        else if (IS("pop")) nvtxRangePop();
        else if (IS("load")) find("cuInit");
        else if (IS("unload")) dlclose(driver), driver = module = NULL;
        else if (IS("close")) closefrom(3);
        else if (IS("fork")) { if (fork()) return wait(NULL), CU(cuCtxSynchronize); }
        else if (IS("detach")) { if (CU(cuInit, 0), fork()) return 0; }
        else if (IS("exec")) *word = argv[0], execv(argv[0], word);
        else if (IS("sleep")) usleep(1000 * number);
        else if (IS("pid")) dprintf(creat(text, 0600), "%d", getpid());
        else if (IS("say")) puts(text);
        else if (IS("read")) printf("%c\n", getchar());
        else if (IS("raise")) raise(number);
        else if (IS("exit")) return number;
        else return printf("%s?\n", *word), 99;
    }
    return 0;
}
