static void launch(void *function, void **arguments) {
  if (cluster[0] * cluster[1] * cluster[2] == 1)
    // The cooperative launch takes the same arguments, less the last.
    return call(cooperative ? "cuLaunchCooperativeKernel" : "cuLaunchKernel", function, grid[0], grid[1], grid[2],
                block[0], block[1], block[2], shared_bytes, (void *)nullptr, arguments, (void **)nullptr);
  struct Attribute { uint64_t id; unsigned value[16]; };
  const uint64_t is_cooperative = 2, cluster_dimension = 4;
  Attribute attributes[] = {{cluster_dimension, {cluster[0], cluster[1], cluster[2]}}, {is_cooperative, {1}}};
  struct { unsigned grid[3], block[3], shared_bytes; void *stream; Attribute *attributes; unsigned count; } config = {
      {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes, nullptr, attributes, 1u + cooperative};
  const int non_portable_cluster_size_allowed = 14;
  if (cluster[0] * cluster[1] * cluster[2] > 8) call("cuFuncSetAttribute", function, non_portable_cluster_size_allowed, 1);
  call("cuLaunchKernelEx", &config, function, arguments, (void **)nullptr);
}

static void *function;

static void load() {
  call("cuModuleLoadData", &module, ptx);
  call("cuModuleGetFunction", &function, module, kernel);
}

static void set_up() {
  const int max_dynamic_shared_size = 8;
  if (shared_bytes > 32768) call("cuFuncSetAttribute", function, max_dynamic_shared_size, (int)shared_bytes);
}

static void run(Data &parameters) {
  std::vector<void *> arguments;
  for (int offset : parameter_offsets) arguments.push_back(&parameters[offset]);
  launch(function, arguments.data());
}
