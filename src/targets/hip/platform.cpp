#include "targets/platform.hpp"

#include <fmt/format.h>

#include "microtile/error.hpp"
#include "targets/hip/runtime.hpp"
#include "targets/postponed.hpp"

namespace microtile::hip {
namespace {

struct Free {
  const Gpu* gpu;
  bool in_stream_order;
  Handle stream;

  void operator()(void* memory) const try {
    const DeviceScope scope(*gpu);
    const RelaxedCapture relaxed;
    int capture = 0;
    if (!in_stream_order) {
      handled(runtime().hipFree(memory));
    } else if (handled(runtime().hipStreamGetCaptureInfo_v2(stream, &capture, nullptr, nullptr, nullptr,
                                                            nullptr)) == kImplicitCapture) {
      // Work on the default stream would break the capture of any stream that waits for it.
      postpone({memory, *this});
    } else {
      handled(runtime().hipFreeAsync(memory, stream));
    }
  } catch (const DeviceError&) {
    // The runtime has shut down, and the memory is gone with it.
  }
};

void share_with_capture(const std::shared_ptr<void>& memory, Handle stream) {
  const Runtime& api = runtime();
  int capture = 0;
  Handle graph = nullptr;
  check(api.hipStreamGetCaptureInfo_v2(stream, &capture, nullptr, &graph, nullptr, nullptr),
        "query a stream");
  if (capture != kCaptureStatusActive) return;
  auto share = std::make_unique<std::shared_ptr<void>>(memory);
  Handle object = nullptr;
  check(api.hipUserObjectCreate(&object, share.get(), postpone_share, 1, kUserObjectNoDestructorSync),
        "tie memory to a graph");
  static_cast<void>(share.release());
  check(api.hipGraphRetainUserObject(graph, object, 1, kGraphUserObjectMove), "tie memory to a graph");
}

class Hip final : public Platform {
  int count_devices() const override { return count_gpus(); }

  std::string describe(int device) const override {
    const Gpu& gpu = open_gpu(device);
    return fmt::format("{}, of architecture {}", gpu.name, gpu.architecture);
  }

  int num_cores(int device) const override { return open_gpu(device).num_cores; }

  std::shared_ptr<void> allocate(int device, std::size_t bytes, Lifetime lifetime,
                                 Handle stream) const override {
    const Gpu& gpu = open_gpu(device);
    if (bytes == 0) return nullptr;
    free_postponed();
    const DeviceScope scope(gpu);
    const RelaxedCapture relaxed;
    // Only the default stream lasts for ever and cannot be captured.
    const bool in_stream_order = lifetime == Lifetime::scratch || stream == nullptr;
    void* memory = nullptr;
    const Status status = in_stream_order ? runtime().hipMallocAsync(&memory, bytes, stream)
                                          : runtime().hipMalloc(&memory, bytes);
    if (status != 0) check(status, fmt::format("allocate {} bytes on hip:{}", bytes, device));
    std::shared_ptr<void> owner(memory, Free{&gpu, in_stream_order, stream});
    if (!in_stream_order) share_with_capture(owner, stream);
    return owner;
  }

  void copy(int device, void* dst, const void* src, std::size_t bytes, Handle stream) const override {
    const DeviceScope scope(open_gpu(device));
    check(runtime().hipMemcpyAsync(dst, src, bytes, kCopyByAddress, stream),
          fmt::format("copy {} bytes on hip:{}", bytes, device));
  }

  void fill(int device, void* dst, std::uint32_t bits, int element_bytes, std::size_t count,
            Handle stream) const override {
    const DeviceScope scope(open_gpu(device));
    check(element_bytes == 4
              ? runtime().hipMemsetD32Async(dst, static_cast<int>(bits), count, stream)
              : runtime().hipMemsetD8Async(dst, static_cast<unsigned char>(bits), count, stream),
          "fill a tensor");
  }

  void wait_for_stream(int device, Handle stream) const override {
    const DeviceScope scope(open_gpu(device));
    const RelaxedCapture relaxed;
    check(runtime().hipStreamSynchronize(stream), fmt::format("wait for a stream of hip:{}", device));
  }

  void wait_for_device(int device) const override {
    const DeviceScope scope(open_gpu(device));
    check(runtime().hipDeviceSynchronize(), fmt::format("wait for hip:{}", device));
  }
};

}  // namespace

const Platform& platform() {
  // Never destroyed: other threads may still be launching as the process exits.
  static const auto* const instance = new Hip;
  return *instance;
}

}  // namespace microtile::hip
