// Numbers and offsets are spelled out here, from hip_runtime_api.h, to check the library's own.
#include "stand_in.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

using stand_in::kInvalidValue;
using stand_in::state;

namespace {

constexpr int kOutOfMemory = 2;
constexpr int kInvalidDevice = 101;

// A module or a function is the address of its device's number.
std::array<int, 3> devices = {0, 1, 2};
thread_local int current = 0;
thread_local int capture_mode = 0;
/// Since ROCm 7, calls that succeed leave it as it is.
thread_local int last_error = 0;

int finish(int status) { return status == 0 ? 0 : last_error = status; }
int use_stream(void* stream) { return state().use_stream(stream); }
int unsafe_under_capture() { return state().unsafe_under_capture(capture_mode); }

/// Records a call, and carries it out unless it fails.
template <class Action>
int record(const std::string& name, int failure, const Action& action) {
  const std::lock_guard lock(state().mutex);
  state().calls.push_back(name + " on " + std::to_string(current));
  if (name == state().failing) return finish(kOutOfMemory);
  if (failure == 0) action();
  return finish(failure);
}

}  // namespace

stand_in::State& stand_in::state() {
  static State instance;
  return instance;
}

stand_in::Common& stand_in::common() { return state(); }
bool stand_in::is_hip() { return true; }
bool stand_in::thread_is_as_new() { return current == 0 && capture_mode == 0 && last_error == 0; }

extern "C" {

const char* hipGetErrorString(int) { return "refused by the stand-in"; }
int hipGetLastError() { return std::exchange(last_error, 0); }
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
  *status = state().capture_status(stream);
  if (*status == 1 && graph != nullptr) *graph = &state().graph_destructors;
  return finish(use_stream(stream));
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
  return record(__func__, unsafe_under_capture(), [&] { state().allocate(memory, bytes); });
}
int hipFree(void* memory) {
  return record(__func__, unsafe_under_capture(), [&] { state().release(memory); });
}
int hipMallocAsync(void** memory, std::size_t bytes, void* stream) {
  return record(__func__, use_stream(stream), [&] { state().allocate(memory, bytes); });
}
int hipFreeAsync(void* memory, void* stream) {
  ++state().stream_frees;
  return record(__func__, memory == nullptr ? kInvalidValue : use_stream(stream),
                [&] { state().release(memory); });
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
    ++state().modules;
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
