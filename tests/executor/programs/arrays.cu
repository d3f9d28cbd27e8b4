// Arrays, mipmaps, textures and surfaces.
#include "answers.h"

__global__ void sample(cudaTextureObject_t t, float *out) { out[threadIdx.x] = tex2D<float>(t, threadIdx.x - 1.5f, 2.5f); }
__global__ void fetch(cudaTextureObject_t t, float *out) { out[threadIdx.x] = tex1Dfetch<float>(t, threadIdx.x * 3); }
__global__ void level(cudaTextureObject_t t, float *out) { out[threadIdx.x] = tex2DLod<float>(t, .6f, .6f, threadIdx.x % 2); }
__global__ void paint(cudaSurfaceObject_t s) { surf2Dwrite(100.f + threadIdx.x, s, threadIdx.x * 4, 1); }

static float host[256], back[256], *out;

static unsigned result() {
    MUST(cudaMemcpy(back, out, 12 * 4, cudaMemcpyDeviceToHost));
    return digest(back, 12 * 4);
}

int main() {
    line_buffered();
    for (int i = 0; i < 256; i++) host[i] = i;
    MUST(cudaMalloc(&out, 1024));
    cudaChannelFormatDesc floats = cudaCreateChannelDesc<float>(), three = {8, 8, 8, 0, cudaChannelFormatKindSigned}, got;
    cudaArray_t array, cube, mip;
    cudaExtent extent;
    unsigned flags;
    ASK(cudaMallocArray(&array, &three, 8, 8));
    ASK(cudaMallocArray(&array, &floats, 1 << 20, 8));
    ASK(cudaMallocArray(&array, &floats, 8, 4, cudaArraySurfaceLoadStore));
    ASK(cudaArrayGetInfo(&got, &extent, &flags, array)), SHOW(got.x), SHOW(got.f), SHOW(extent.height), SHOW(extent.depth), SHOW(flags);
    ASK(cudaMemcpy2DToArray(array, 0, 0, host, 32, 32, 5, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy2DToArray(array, 0, 0, host, 64, 32, 4, cudaMemcpyHostToDevice));
    ASK(cudaMemcpyToArray(array, 8, 1, host + 200, 64, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy2DFromArray(back, 16, array, 4, 1, 16, 3, cudaMemcpyDeviceToHost)), SHOW(digest(back, 48));

    cudaResourceDesc resource = {cudaResourceTypeArray}, described;
    cudaTextureDesc how = {}, told;
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    resource.res.array.array = array;
    how.addressMode[0] = how.addressMode[1] = cudaAddressModeClamp;
    ASK(cudaCreateTextureObject(&texture, &resource, &how, NULL));
    sample<<<1, 12>>>(texture, out);
    SHOW(result());
    ASK(cudaGetTextureObjectResourceDesc(&described, texture)), SHOW(described.res.array.array == array);
    ASK(cudaGetTextureObjectTextureDesc(&told, texture)), SHOW(told.addressMode[1]), SHOW(told.readMode);
    ASK(cudaCreateSurfaceObject(&surface, &resource));
    paint<<<1, 8>>>(surface);
    ASK(cudaMemcpyFromArray(back, array, 0, 0, 128, cudaMemcpyDeviceToHost)), SHOW(digest(back, 128));
    ASK(cudaDestroySurfaceObject(surface));
    ASK(cudaDestroyTextureObject(texture));
    ASK(cudaDestroyTextureObject(0));
    ASK(cudaFreeArray(array));
    ASK(cudaFreeArray(NULL));

    float *linear;
    MUST(cudaMalloc(&linear, 1024));
    MUST(cudaMemcpy(linear, host, 1024, cudaMemcpyHostToDevice));
    resource = {cudaResourceTypeLinear};
    resource.res.linear = {linear, floats, 100};
    ASK(cudaCreateTextureObject(&texture, &resource, &how, NULL));
    fetch<<<1, 12>>>(texture, out);
    SHOW(result());
    resource = {cudaResourceTypePitch2D};
    resource.res.pitch2D = {linear, floats, 6, 4, 36};
    ASK(cudaCreateTextureObject(&texture, &resource, &how, NULL));
    resource.res.pitch2D.pitchInBytes = 64;
    ASK(cudaCreateTextureObject(&texture, &resource, &how, NULL));
    sample<<<1, 12>>>(texture, out);
    SHOW(result());

    ASK(cudaMalloc3DArray(&cube, &floats, {4, 4, 5}, cudaArrayCubemap));
    ASK(cudaMalloc3DArray(&cube, &floats, {4, 4, 4}));
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = {host, 16, 4, 4}, copy.dstArray = cube, copy.extent = {4, 4, 4}, copy.kind = cudaMemcpyHostToDevice;
    ASK(cudaMemcpy3D(&copy));
    copy = {};
    copy.srcArray = cube, copy.srcPos = {1, 2, 1}, copy.dstPtr = {back, 12, 3, 2}, copy.extent = {3, 2, 3};
    copy.kind = cudaMemcpyDeviceToHost;
    ASK(cudaMemcpy3D(&copy)), SHOW(digest(back, 72));

    cudaMipmappedArray_t mipmap;
    ASK(cudaMallocMipmappedArray(&mipmap, &floats, {8, 4, 0}, 2));
    ASK(cudaGetMipmappedArrayLevel(&mip, mipmap, 2));
    for (int i = 0; i < 2; i++) {
        MUST(cudaGetMipmappedArrayLevel(&mip, mipmap, i));
        ASK(cudaArrayGetInfo(&got, &extent, &flags, mip)), SHOW(extent.width), SHOW(extent.height);
        MUST(cudaMemcpy2DToArray(mip, 0, 0, host + 100 * i, 32, extent.width * 4, extent.height, cudaMemcpyHostToDevice));
    }
    resource = {cudaResourceTypeMipmappedArray};
    resource.res.mipmap.mipmap = mipmap;
    how.normalizedCoords = 1, how.maxMipmapLevelClamp = 1;
    ASK(cudaCreateTextureObject(&texture, &resource, &how, NULL));
    level<<<1, 12>>>(texture, out);
    SHOW(result());
    ASK(cudaFreeMipmappedArray(mipmap));
}
