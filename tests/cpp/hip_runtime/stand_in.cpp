// Numbers and offsets are spelled out here, from hip_runtime_api.h, to check the library's own.
#include "stand_in.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

using stand_in::state;

namespace {

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidDevice = 101;
constexpr int kCaptureUnsupported = 900;
constexpr int kCaptureImplicit = 906;

// A module or a function is the address of its device's number.
std::array<int, 3> devices = {0, 1, 2};
thread_local int current = 0;
thread_local int capture_mode = 0;

int use_stream(void* stream) {
  return stream == nullptr && state().capturing != nullptr ? kCaptureImplicit : 0;
}
int unsafe_under_capture() {
  return state().capturing != nullptr && capture_mode != 2 ? kCaptureUnsupported : 0;
}

/// Records a call, and carries it out unless it fails.
template <class Action>
int record(const std::string& name, int failure, const Action& action) {
  const std::lock_guard lock(state().mutex);
  state().calls.push_back(name + " on " + std::to_string(current));
  if (name == state().failing) return kOutOfMemory;
  if (failure == 0) action();
  return failure;
}

void allocate(void** memory, std::size_t bytes) {
  *memory = std::malloc(bytes);
  ++state().allocations;
}

void release(void* memory) {
  std::free(memory);
  --state().allocations;
}

}  // namespace

stand_in::State& stand_in::state() {
  static State instance;
  return instance;
}

int stand_in::current_device() { return current; }

extern "C" {

const char* hipGetErrorString(int) { return "refused by the stand-in"; }
int hipGetDeviceCount(int* count) { return *count = 3, 0; }
int hipGetDevicePropertiesR0600(char* properties, int device) {
  const auto put = [&](int offset, const std::string& text) {
    std::memcpy(properties + offset, text.c_str(), text.size() + 1);
  };
  const int num_cores = 250 + device;
  std::memset(properties, 0x55, 1472);
  put(0, device < 2 ? "MI355X" : "MI300X");
  put(1160, device < 2 ? "gfx950:sramecc+:xnack-" : "gfx942:sramecc+:xnack-");
  std::memcpy(properties + 388, &num_cores, sizeof num_cores);
  return 0;
}
int hipGetDevice(int* device) { return *device = current, 0; }
int hipSetDevice(int device) { return current = devices.at(device), 0; }
int hipDeviceSynchronize() {
  return record(__func__, use_stream(nullptr), [] {});
}
int hipStreamSynchronize(void* stream) {
  return record(__func__, use_stream(stream), [] {});
}

int hipThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }
int hipStreamGetCaptureInfo_v2(void* stream, int* status, void*, void** graph, void*, void*) {
  *status = stream != nullptr && stream == state().capturing ? 1 : 0;
  if (*status == 1 && graph != nullptr) *graph = &state().graph_destructors;
  return use_stream(stream);
}
int hipUserObjectCreate(void** object, void* data, void (*destroy)(void*), unsigned count, unsigned flags) {
  return record(__func__, count == 1 && flags == 1 ? 0 : kInvalidValue,
                [&] { *object = new std::function<void()>([=] { destroy(data); }); });
}
int hipGraphRetainUserObject(void* graph, std::function<void()>* object, unsigned count, unsigned flags) {
  return record(__func__, graph == &state().graph_destructors && count == 1 && flags == 1 ? 0 : kInvalidValue,
                [&] {
                  state().graph_destructors.push_back(*object);
                  delete object;
                });
}

int hipMalloc(void** memory, std::size_t bytes) {
  return record(__func__, unsafe_under_capture(), [&] { allocate(memory, bytes); });
}
int hipFree(void* memory) {
  return record(__func__, unsafe_under_capture(), [&] { release(memory); });
}
int hipMallocAsync(void** memory, std::size_t bytes, void* stream) {
  return record(__func__, use_stream(stream), [&] { allocate(memory, bytes); });
}
int hipFreeAsync(void* memory, void* stream) {
  return record(__func__, memory == nullptr ? kInvalidValue : use_stream(stream), [&] { release(memory); });
}
int hipMemcpyAsync(void* dst, const void* src, std::size_t bytes, int kind, void* stream) {
  return record(__func__, kind != 4 ? kInvalidValue : use_stream(stream),
                [&] { std::memcpy(dst, src, bytes); });
}
int hipMemsetD8Async(void* dst, unsigned char value, std::size_t count, void* stream) {
  return record(__func__, use_stream(stream), [&] { std::memset(dst, value, count); });
}
int hipMemsetD32Async(int* dst, int value, std::size_t count, void* stream) {
  return record(__func__, use_stream(stream), [&] { std::fill_n(dst, count, value); });
}

int hipModuleLoadData(void** module, const char* image) {
  return record(__func__, unsafe_under_capture(), [&] {
    state().image = image;
    *module = &devices.at(current);
  });
}
int hipModuleGetFunction(void** function, void* module, const char* name) {
  return record(__func__, 0, [&] {
    state().entry = name;
    *function = module;
  });
}
int hipModuleLaunchKernel(const int* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                          void* stream, void** parameters, void** extra) {
  return record(__func__, *function != current ? kInvalidDevice : use_stream(stream), [&] {
    state().on_launch(
        {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, parameters, extra});
  });
}

}  // extern "C"
