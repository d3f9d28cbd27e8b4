/* The calls whose parameters in CUDA 11.8 are not those of later versions. Sizes and offsets are its headers'. */
#include <assert.h>
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

int cudaRuntimeGetVersion(), cudaGetDeviceProperties(), cudaMalloc(), cudaMemcpy(), cudaCreateTextureObject(),
    cudaGetTextureObjectTextureDesc(), cudaGraphCreate(), cudaGraphAddEmptyNode(), cudaGraphInstantiate(),
    cudaGraphExecUpdate(), cudaStreamGetCaptureInfo(), cublasCreate_v2(), cublasSscal_v2();

enum { GUARD = 0x55555555, UPDATE_FAILURE = 910, TOPOLOGY_CHANGED = 2, LINEAR = 2, FLOAT = 2, INFERRED = 4, BAD_PARAM = 3 };

int main(void) {
    int version, words[256];
    assert(!cudaRuntimeGetVersion(&version) && version == 11080);
    assert(dlopen("libcudart.so.11.8.89", RTLD_NOW));

    void *cudnn = dlopen("libcudnn.so.8", RTLD_NOW);
    int (*cudnn_version)(void) = dlsym(cudnn, "cudnnGetVersion"), (*set_stream)() = dlsym(cudnn, "cudnnSetStream");
    const char *(*status_text)(int) = dlsym(cudnn, "cudnnGetErrorString");
    assert(cudnn && cudnn_version() / 100 == 89 && set_stream(NULL, NULL) == BAD_PARAM);
    assert(!strcmp(status_text(BAD_PARAM), "CUDNN_STATUS_BAD_PARAM") && dlsym(cudnn, "cudnnSetRNNDescriptor_v6"));

    memset(words, GUARD, sizeof words);
    assert(!cudaGetDeviceProperties(words, 0) && words[308 / 4] == 32 && words[728 / 4] == GUARD);

    void *data, *handle, *texture;
    float values[] = {1, 2}, factor = 3;
    assert(!cudaMalloc(&data, 256ul) && !cudaMemcpy(data, values, sizeof values, INFERRED));
    assert(!cublasCreate_v2(&handle) && !cublasSscal_v2(handle, 2, &factor, data, 1));
    assert(!cudaMemcpy(values, data, sizeof values, INFERRED) && values[0] == 3 && values[1] == 6);

    struct { int type; void *data; int bits[4], kind; size_t size, rest[2]; } resource = {LINEAR, data, {32}, FLOAT, 256};
    int sampling[17] = {[16] = 1};
    memset(words, GUARD, sizeof words);
    assert(!cudaCreateTextureObject(&texture, &resource, sampling, NULL));
    assert(!cudaGetTextureObjectTextureDesc(words, texture) && words[16] == 1 && words[17] == GUARD);

    void *graph, *executable, *node;
    char log[64];
    int result, capturing = -1;
    assert(!cudaGraphCreate(&graph, 0) && !cudaGraphInstantiate(&executable, graph, &node, log, sizeof log));
    assert(!cudaGraphAddEmptyNode(&node, graph, NULL, 0ul));
    assert(cudaGraphExecUpdate(executable, graph, &node, &result) == UPDATE_FAILURE && result == TOPOLOGY_CHANGED);
    assert(!cudaStreamGetCaptureInfo(NULL, &capturing, &node) && !capturing);
}
