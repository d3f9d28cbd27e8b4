// Makes nvcc write the kernels of five CUB algorithms, for compile_time.py.
#include <cub/cub.cuh>

void instantiate(void *room, size_t &size, unsigned *keys, unsigned *sorted, float *x, float *y, int *found, int n) {
    cub::DeviceRadixSort::SortKeys(room, size, keys, sorted, n);
    cub::DeviceScan::InclusiveSum(room, size, x, y, n);
    cub::DeviceReduce::Sum(room, size, x, y, n);
    cub::DeviceSelect::Unique(room, size, keys, sorted, found, n);
    cub::DeviceMergeSort::SortKeys(room, size, keys, n, cuda::std::less<>{});
}
