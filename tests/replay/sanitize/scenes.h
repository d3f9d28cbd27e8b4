// Small programs with one planted bug each. SCENE(name) is run as `PROGRAM bug name` or `PROGRAM mended name`;
// several names run in turn, and none runs all. The line that is to be found ends in `// name: kind`.
#pragma once
#include <cstdio>
#include <cstring>
#include <vector>

struct Scene {
  const char *name;
  void (*run)(bool bug);
};
static std::vector<Scene> scenes;
static std::vector<void *> owned;

#define SCENE(name)                                                                                          \
  static void run_##name(bool bug);                                                                          \
  static int added_##name = (scenes.push_back({#name, run_##name}), 0);                                      \
  static void run_##name(bool bug)
#define KERNEL(name, ...) template <bool BUG> __global__ void name(__VA_ARGS__)
#define EITHER(name) (bug ? name<true> : name<false>)
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)

static int *fresh(int count) {
  owned.push_back(nullptr);
  cudaMalloc(&owned.back(), count * sizeof(int));
  return (int *)owned.back();
}

static int *zeros(int count) {
  int *memory = fresh(count);
  cudaMemset(memory, 0, count * sizeof(int));
  return memory;
}

// 1, 2, 3 and so on.
static int *numbers(int count) {
  std::vector<int> values(count);
  for (int n = 0; n < count; n++) values[n] = n + 1;
  int *memory = fresh(count);
  cudaMemcpy(memory, values.data(), count * sizeof(int), cudaMemcpyHostToDevice);
  return memory;
}

// A scene that is one launch, with an input and an output of 1,024 integers.
#define LAUNCH(name, blocks, threads)                                                                        \
  KERNEL(name, int *in, int *out);                                                                           \
  SCENE(name) { EITHER(name)<<<blocks, threads>>>(numbers(1024), zeros(1024)); }                             \
  KERNEL(name, int *in, int *out)

int main(int count, char **words) {
  for (Scene scene : scenes) {
    bool wanted = count == 2;
    for (int n = 2; n < count; n++) wanted |= !strcmp(words[n], scene.name);
    if (!wanted) continue;
    scene.run(!strcmp(words[1], "bug"));
    printf("%s: %s\n", scene.name, cudaGetErrorName(cudaDeviceSynchronize()));
    for (; !owned.empty(); owned.pop_back()) cudaFree(owned.back());
  }
}
