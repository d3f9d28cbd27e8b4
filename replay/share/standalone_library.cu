static std::map<int, uint64_t> handles;

static void *library(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (void *found = dlopen(name, RTLD_NOW)) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(2);
}

// Host memory that starts with these bytes.
static uint64_t host(const char *hex, size_t size) {
  uint8_t *data = (uint8_t *)calloc(size, 1);
  decode(hex, data);
  return (uint64_t)data;
}

[[maybe_unused]] static uint64_t scratch(uint64_t size) {
  uint64_t address;
  call("cuMemAlloc_v2", &address, size);
  return address;
}

template <typename Float> static Float from_bits(uint64_t bits) {
  Float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void load() {}
