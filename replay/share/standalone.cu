// One kernel launch or library call, with its inputs and the outputs that it had when it was recorded.
//
//     nvcc THIS_FILE -o launch && ./launch         (or: c++ -x c++ THIS_FILE -o launch -ldl)
//
// It needs only libcuda.so.1 and the library that it calls, from any implementation; LD_LIBRARY_PATH chooses which.
// Exit status: 0 if the outputs match, 1 if they do not, 2 if a CUDA call fails, 3 if it cannot tell.

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <vector>

// A variable of the module, or one allocation. Buffers that share it keep their recorded distances.
struct Region { const char *variable; uint64_t size; };
struct Buffer { const char *name; int region; uint64_t offset, size; };
// Bytes of a buffer, in hexadecimal. All others are zero.
struct Bytes { int buffer; uint64_t offset; const char *hex; };
// Eight bytes that point into a region, or near it. Buffer -1 stands for the kernel's parameters.
struct Pointer { int buffer; uint64_t offset; int region; int64_t region_offset; };
// Elements to compare, `stride` bytes apart. `mantissa` is 0 for integers, which must match exactly.
// `floor_is_guess`: the floor allows no more than chance would. `guessed`: a subnormal may be an integer.
// `bounds`, unless empty, has a double for each element: an error that is allowed on top, or the bits that may flip.
struct Range {
  int buffer; uint64_t offset, count, stride; int size, mantissa; double relative, floor; bool floor_is_guess, guessed;
  const char *bounds;
};

// @DATA@

static void *driver, *module;
static std::vector<uint64_t> starts;

template <typename... Arguments> static void call_in(void *library, const char *name, Arguments... arguments) {
  auto function = (int (*)(Arguments...))dlsym(library, name);
  if (!function) {
    fprintf(stderr, "there is no %s\n", name);
    exit(2);
  }
  if (int status = function(arguments...)) {
    fprintf(stderr, "%s failed with CUDA error %d\n", name, status);
    exit(2);
  }
}

template <typename... Arguments> static void call(const char *name, Arguments... arguments) {
  call_in(driver, name, arguments...);
}

static void decode(const char *hex, uint8_t *to) {
  auto digit = [](char c) { return c <= '9' ? c - '0' : c - 'a' + 10; };
  for (; *hex; hex += 2) *to++ = digit(hex[0]) << 4 | digit(hex[1]);
}

typedef std::vector<uint8_t> Data;

// A result that a library call leaves on the host.
struct Answer { const char *name; Range range; Data got, expected; };
static std::list<Answer> answers;

static void lay(std::vector<Data> &memory, const std::vector<Bytes> &pieces) {
  for (const Bytes &piece : pieces) decode(piece.hex, &memory[piece.buffer][piece.offset]);
}

static void relocate(std::vector<Data> &memory, Data &parameters, const std::vector<Pointer> &pointers) {
  for (const Pointer &pointer : pointers) {
    uint64_t value = starts[pointer.region] + pointer.region_offset;
    memcpy(&(pointer.buffer < 0 ? parameters : memory[pointer.buffer])[pointer.offset], &value, 8);
  }
}

static double as_float(uint64_t bits, int size, int mantissa) {
  int exponent_bits = 8 * size - 1 - mantissa, bias = (1 << (exponent_bits - 1)) - 1;
  int exponent = bits >> mantissa & ((1 << exponent_bits) - 1);
  uint64_t fraction = bits & ((1ull << mantissa) - 1);
  double magnitude = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                     : exponent ? ldexp(double(fraction | 1ull << mantissa), exponent - bias - mantissa)
                                : ldexp(double(fraction), 1 - bias - mantissa);
  return bits >> (8 * size - 1) ? -magnitude : magnitude;
}

// Whether more of `count` elements are far off, for their own size, than sums that cancel by chance would be.
static bool unlikely(std::vector<double> excesses, uint64_t count) {
  std::sort(excesses.rbegin(), excesses.rend());
  for (size_t n = 0; n < excesses.size(); n++)
    if (excesses[n] * (n + 1 - few) > margin * count) return true;
  return false;
}

static uint64_t count_wrong(const char *name, const Range &range, const Data &got, const Data &expected,
                            bool &in_doubt) {
  uint64_t wrong = 0;
  std::vector<double> everywhere;
  std::vector<std::vector<double>> by_stretch(range.count / stretch + 1);
  std::vector<double> bounds(strlen(range.bounds) / 16);
  decode(range.bounds, (uint8_t *)bounds.data());
  for (uint64_t index = 0; index < range.count; index++) {
    uint64_t a = 0, b = 0, at = range.offset + index * range.stride;
    memcpy(&a, &expected[at], range.size);
    memcpy(&b, &got[at], range.size);
    if (a == b) continue;
    double bound = bounds.empty() ? 0 : bounds[index];
    if (!range.mantissa && !((a ^ b) & ~uint64_t(bound))) continue;
    if (range.mantissa) {
      double x = as_float(a, range.size, range.mantissa), y = as_float(b, range.size, range.mantissa);
      if (std::isnan(x) && std::isnan(y)) continue;
      double tiny = as_float(1ull << range.mantissa, range.size, range.mantissa), error = fabs(x - y);
      bool integer = range.guessed && ((x && fabs(x) < tiny) || (y && fabs(y) < tiny));
      double allowed = bound + range.relative * fmax(fabs(x), range.floor);
      if ((bound || range.relative) && !integer && std::isfinite(x) && error <= allowed) {
        double excess = error / (range.relative * fmax(fabs(x), tiny));
        if (range.floor_is_guess && excess > 1) everywhere.push_back(excess), by_stretch[index / stretch].push_back(excess);
        continue;
      }
    }
    if (wrong++ < 4)
      printf("%s + %llu, element %llu: got %#llx, recorded %#llx\n", name,
             (unsigned long long)range.offset, (unsigned long long)index, (unsigned long long)b,
             (unsigned long long)a);
  }
  in_doubt |= unlikely(everywhere, std::max(range.count, stretch));
  for (const std::vector<double> &excesses : by_stretch) in_doubt |= unlikely(excesses, stretch);
  return wrong;
}

// @WORK@
int main() {
  if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  int device;
  void *context;
  call("cuInit", 0u);
  call("cuDeviceGet", &device, 0);
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxSetCurrent", context);
  load();

  std::vector<uint64_t> addresses;
  for (const Region &region : regions) {
    size_t size;
    uint64_t start;
    if (region.variable) call("cuModuleGetGlobal_v2", &start, &size, module, region.variable);
    else call("cuMemAlloc_v2", &start, region.size);
    starts.push_back(start);
  }
  set_up();
  std::vector<Data> memory;
  for (const Buffer &buffer : buffers) {
    addresses.push_back(starts[buffer.region] + buffer.offset);
    memory.emplace_back(buffer.size);
  }
  Data parameters(strlen(parameter_bytes) / 2 + 1);
  decode(parameter_bytes, parameters.data());
  lay(memory, before);
  std::vector<Data> expected = memory;
  relocate(memory, parameters, pointers_before);
  lay(expected, after);
  relocate(expected, parameters, pointers_after);
  for (size_t n = 0; n < buffers.size(); n++)
    call("cuMemcpyHtoD_v2", addresses[n], memory[n].data(), memory[n].size());

  run(parameters);
  call("cuCtxSynchronize");

  uint64_t wrong = 0;
  for (size_t n = 0; n < buffers.size(); n++)
    call("cuMemcpyDtoH_v2", memory[n].data(), addresses[n], memory[n].size());
  bool in_doubt = false;
  for (const Range &range : ranges)
    wrong += count_wrong(buffers[range.buffer].name, range, memory[range.buffer], expected[range.buffer], in_doubt);
  for (const Answer &answer : answers)
    wrong += count_wrong(answer.name, answer.range, answer.got, answer.expected, in_doubt);
  if (wrong) printf("FAILED: %llu elements differ from the recording\n", (unsigned long long)wrong);
  else if (in_doubt) printf("UNCHECKED: small values are far off for their size, or are sums that cancel\n");
  else printf("PASSED: the outputs match the recording\n");
  return wrong ? 1 : in_doubt ? 3 : 0;
}
