#include "targets/cuda/device_memory.hpp"

#include <fmt/format.h>

#include "targets/postponed.hpp"

namespace microtile::cuda {
namespace {

/// Runs a release from a destructor. It fails only if the context is gone, and the memory with it.
template <class Release>
void release_on(const Gpu& gpu, const Release& release) noexcept {
  Handle context = gpu.context;
  if (driver().cuCtxPushCurrent_v2(context) != 0) return;
  const RelaxedCapture relaxed;
  release();
  driver().cuCtxPopCurrent_v2(&context);
}

struct FreeInStreamOrder {
  const Gpu* gpu;
  Handle stream;

  void operator()(void* memory) const {
    release_on(*gpu, [&] {
      // Work on the default stream would break the capture of any stream that waits for it.
      constexpr Status kImplicitCapture = 906;
      int capture = 0;
      if (driver().cuStreamGetCaptureInfo_v2(stream, &capture, nullptr, nullptr, nullptr, nullptr) ==
          kImplicitCapture) {
        postpone({memory, *this});
      } else {
        driver().cuMemFreeAsync(memory, stream);
      }
    });
  }
};

void check_allocation(Status status, const Gpu& gpu, std::size_t bytes) {
  if (status != 0) check(status, fmt::format("allocate {} bytes on cuda:{}", bytes, gpu.index));
}

void share_with_capture(const std::shared_ptr<void>& memory, Handle stream) {
  const Driver& api = driver();
  int capture = 0;
  Handle graph = nullptr;
  check(api.cuStreamGetCaptureInfo_v2(stream, &capture, nullptr, &graph, nullptr, nullptr), "query a stream");
  if (capture != kCaptureStatusActive) return;

  auto share = std::make_unique<std::shared_ptr<void>>(memory);
  Handle object = nullptr;
  check(api.cuUserObjectCreate(&object, share.get(), postpone_share, 1, kUserObjectNoDestructorSync),
        "tie memory to a graph");
  static_cast<void>(share.release());
  check(api.cuGraphRetainUserObject(graph, object, 1, kGraphUserObjectMove), "tie memory to a graph");
}

}  // namespace

std::shared_ptr<void> allocate_scratch(const Gpu& gpu, std::size_t bytes, Handle stream) {
  if (bytes == 0) return nullptr;
  free_postponed();
  const ContextScope scope(gpu);
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check_allocation(driver().cuMemAllocAsync(&memory, bytes, stream), gpu, bytes);
  return {memory, FreeInStreamOrder{&gpu, stream}};
}

std::shared_ptr<void> allocate_result(const Gpu& gpu, std::size_t bytes, Handle stream) {
  // The default stream lasts for ever and cannot be captured. Any other may be destroyed first, and a graph
  // whose own allocation outlived it could be launched only once: there results take plain memory.
  if (stream == nullptr || bytes == 0) return allocate_scratch(gpu, bytes, stream);
  free_postponed();
  const ContextScope scope(gpu);
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check_allocation(driver().cuMemAlloc_v2(&memory, bytes), gpu, bytes);
  std::shared_ptr<void> owner(
      memory, [&gpu](void* dropped) { release_on(gpu, [&] { driver().cuMemFree_v2(dropped); }); });
  share_with_capture(owner, stream);
  return owner;
}

}  // namespace microtile::cuda
