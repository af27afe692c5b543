// What the stand-ins for both vendors' libraries have in common: host memory for device memory, and the rules
// of graph capture, down to the numbers of their errors.
#pragma once

#include <atomic>
#include <cstdlib>
#include <functional>
#include <vector>

namespace stand_in {

constexpr int kInvalidValue = 1;

struct Common {
  static constexpr int kCaptureUnsupported = 900;
  static constexpr int kCaptureImplicit = 906;
  static constexpr int kRelaxed = 2;

  /// A blocking stream that is being captured in global mode, or null.
  void* capturing = nullptr;
  /// What the captured graph does when it is destroyed.
  std::vector<std::function<void()>> graph_destructors;
  std::atomic<int> modules = 0;
  std::atomic<int> allocations = 0;
  /// How many allocations were freed in the order of a stream.
  std::atomic<int> stream_frees = 0;

  int capture_status(void* stream) const { return stream != nullptr && stream == capturing ? 1 : 0; }
  /// The status of a call that puts work on a stream.
  int use_stream(void* stream) const {
    return stream == nullptr && capturing != nullptr ? kCaptureImplicit : 0;
  }
  /// That of a call that no graph could hold, from a thread in `capture_mode`.
  int unsafe_under_capture(int capture_mode) const {
    return capturing != nullptr && capture_mode != kRelaxed ? kCaptureUnsupported : 0;
  }

  void allocate(void** memory, std::size_t bytes) {
    *memory = std::malloc(bytes);
    ++allocations;
  }
  void release(void* memory) {
    std::free(memory);
    --allocations;
  }
};

// Each stand-in defines these.

Common& common();
bool is_hip();
/// Whether this thread has the device that it started with, and no error that someone else would find.
bool thread_is_as_new();

}  // namespace stand_in
