static std::map<int, uint64_t> handles;

static void *library(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (void *found = dlopen(name, RTLD_NOW)) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(2);
}

// Host memory that starts with these bytes.
[[maybe_unused]] static uint64_t host(const char *hex, size_t size) {
  uint8_t *data = (uint8_t *)calloc(size, 1);
  decode(hex, data);
  return (uint64_t)data;
}

// Host memory for a result that was recorded as these bytes. It starts with others, unless it is an input too.
[[maybe_unused]] static uint64_t answer(const char *name, const char *given, const char *recorded, Range range) {
  Data expected(strlen(recorded) / 2);
  decode(recorded, expected.data());
  Data got = expected;
  for (uint8_t &byte : got) byte = ~byte;
  decode(given, got.data());
  answers.push_back({name, range, got, expected});
  return (uint64_t)answers.back().got.data();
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
