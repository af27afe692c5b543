#include "stand_in.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

using microtile::cuda::Handle;
using microtile::cuda::Status;
using stand_in::kInvalidValue;
using stand_in::state;

namespace {

constexpr Status kInvalidContext = 201;

constexpr std::array kNames = {"H100", "H100", "A100", "RTX 5090"};
constexpr std::array kMajors = {9, 9, 8, 12};

// A context is the address of its device's number, and a module or function that of its context.
std::array<int, 4> contexts = {0, 1, 2, 3};
thread_local std::vector<Handle> context_stack;
thread_local int capture_mode = 0;

Handle current() { return context_stack.empty() ? nullptr : context_stack.back(); }

Status use_stream(Handle stream) {
  return current() == nullptr ? kInvalidContext : state().use_stream(stream);
}

Status unsafe_under_capture() {
  return current() == nullptr ? kInvalidContext : state().unsafe_under_capture(capture_mode);
}

template <class Action>
Status unless(Status failure, const Action& action) {
  if (failure == 0) action();
  return failure;
}

template <class Value>
Status give(Value* out, Value value) {
  if (out != nullptr) *out = value;
  return 0;
}

}  // namespace

stand_in::State& stand_in::state() {
  static State instance;
  return instance;
}

stand_in::Common& stand_in::common() { return state(); }
bool stand_in::is_hip() { return false; }
bool stand_in::thread_is_as_new() { return context_stack.empty() && capture_mode == 0; }
int stand_in::current_device() { return current() == nullptr ? -1 : *static_cast<int*>(current()); }

extern "C" {

Status cuInit(unsigned) { return 0; }
Status cuGetErrorString(Status, const char** text) { return give(text, "refused by the stand-in"); }
Status cuDriverGetVersion(int* version) { return give(version, 13000); }
Status cuDeviceGetCount(int* count) { return give(count, 4); }
Status cuDeviceGet(int* device, int index) { return give(device, index); }
Status cuDeviceGetName(char* name, int capacity, int device) {
  return unless(0, [&] { std::strncpy(name, kNames.at(device), capacity); });
}
Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return give(value, attribute == 16 ? 114 : attribute == 75 ? kMajors.at(device) : 0);
}

Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return give<Handle>(context, &contexts.at(device));
}
Status cuCtxGetCurrent(Handle* context) { return give(context, current()); }
Status cuCtxPushCurrent_v2(Handle context) {
  return unless(0, [&] { context_stack.push_back(context); });
}
Status cuCtxPopCurrent_v2(Handle*) {
  return unless(0, [] { context_stack.pop_back(); });
}
Status cuCtxSynchronize() { return use_stream(nullptr); }
Status cuStreamSynchronize(Handle stream) { return use_stream(stream); }

Status cuThreadExchangeStreamCaptureMode(int* mode) { return give(mode, std::exchange(capture_mode, *mode)); }
Status cuStreamGetCaptureInfo_v2(Handle stream, int* status, std::uint64_t*, Handle*, const Handle**,
                                 std::size_t*) {
  return unless(use_stream(stream), [&] { *status = state().capture_status(stream); });
}
Status cuUserObjectCreate(Handle*, void* data, void (*destroy)(void*), unsigned, unsigned) {
  return unless(0, [&] { state().graph_destructors.emplace_back([=] { destroy(data); }); });
}
Status cuGraphRetainUserObject(Handle, Handle, unsigned, unsigned) { return 0; }

Status cuMemAlloc_v2(void** memory, std::size_t bytes) {
  return unless(unsafe_under_capture(), [&] { state().allocate(memory, bytes); });
}
Status cuMemFree_v2(void* memory) {
  return unless(unsafe_under_capture(), [&] { state().release(memory); });
}
Status cuMemAllocAsync(void** memory, std::size_t bytes, Handle stream) {
  return unless(bytes == 0 ? kInvalidValue : use_stream(stream), [&] { state().allocate(memory, bytes); });
}
Status cuMemFreeAsync(void* memory, Handle stream) {
  ++state().stream_frees;
  return unless(use_stream(stream), [&] { state().release(memory); });
}
Status cuMemcpyAsync(void* dst, const void* src, std::size_t bytes, Handle stream) {
  return unless(use_stream(stream), [&] { std::memcpy(dst, src, bytes); });
}
Status cuMemsetD8Async(void* dst, unsigned char value, std::size_t count, Handle stream) {
  return unless(use_stream(stream), [&] { std::memset(dst, value, count); });
}
Status cuMemsetD32Async(void* dst, unsigned value, std::size_t count, Handle stream) {
  return unless(use_stream(stream), [&] { std::fill_n(static_cast<unsigned*>(dst), count, value); });
}

Status cuModuleLoadData(Handle* module, const void*) {
  ++state().modules;
  return unless(unsafe_under_capture(), [&] { *module = current(); });
}
Status cuModuleGetFunction(Handle* function, Handle module, const char*) { return give(function, module); }
Status cuFuncSetAttribute(Handle, int, int) { return unsafe_under_capture(); }

Status cuTensorMapEncodeTiled(void* map, int, std::uint32_t rank, void* data, const std::uint64_t* shape,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t*,
                              int, int swizzle, int, int) {
  if (rank < 2 || rank > 4) return kInvalidValue;
  const auto bad_stride = [](std::uint64_t stride) { return stride == 0 || stride % 16 != 0; };
  if (reinterpret_cast<std::uintptr_t>(map) % 64 != 0 || std::count(shape, shape + rank, 0) != 0 ||
      std::any_of(strides, strides + rank - 1, bad_stride)) {
    return kInvalidValue;
  }
  stand_in::TensorMap record{.data = data, .swizzle = swizzle};
  std::copy_n(shape, rank, record.shape.begin());
  std::copy_n(strides, rank - 1, record.strides.begin());
  std::copy_n(box, rank, record.box.begin());
  return give(static_cast<stand_in::TensorMap*>(map), record);
}

Status cuLaunchKernelEx(const microtile::cuda::LaunchConfig* config, Handle function, void** parameters,
                        void**) {
  return unless(function != current() ? kInvalidContext : use_stream(config->stream),
                [&] { state().on_launch(*config, parameters); });
}

}  // extern "C"
