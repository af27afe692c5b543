// Twins of the runtime's calls that a launcher makes, and of the launch itself.
using aclError = int;
using aclrtStream = void*;
constexpr aclError ACL_SUCCESS = 0;
constexpr aclError ACL_ERROR_INVALID_PARAM = 100000;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_DEVICE_TO_DEVICE = 3 };

inline aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy, MT_LINE) {
  *pointer = reinterpret_cast<void*>(simulated::calls->allocate(line, bytes));
  return ACL_SUCCESS;
}

inline aclError aclrtFree(void* pointer, MT_LINE) {
  simulated::calls->release(line, simulated::Size(pointer));
  return ACL_SUCCESS;
}

inline aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t bytes, aclrtStream, MT_LINE) {
  simulated::require(line, bytes <= room, "out of range: aclrtMemsetAsync sets more than it has room for");
  simulated::calls->copy_rows(line, simulated::Size(dst), 0, 0, 0, bytes, 1, value);
  return ACL_SUCCESS;
}

inline aclError aclrtMemcpyAsync(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind,
                                 aclrtStream, MT_LINE) {
  simulated::require(line, bytes <= room, "out of range: aclrtMemcpyAsync copies more than it has room for");
  simulated::calls->copy_rows(line, simulated::Size(dst), 0, simulated::Size(src), 0, bytes, 1, 0);
  return ACL_SUCCESS;
}

inline aclError aclrtMemcpy2dAsync(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                                   size_t width, size_t height, aclrtMemcpyKind, aclrtStream, MT_LINE) {
  using simulated::Size;
  simulated::require(line,
                     Size(width) <= Size(dst_pitch) && Size(width) <= Size(src_pitch) &&
                         width - 1 < 5000000 && height - 1 < 5242880,
                     "out of range: aclrtMemcpy2dAsync does not take this width or height");
  simulated::calls->copy_rows(line, Size(dst), dst_pitch, Size(src), src_pitch, width, height, 0);
  return ACL_SUCCESS;
}

inline aclError aclrtSynchronizeStream(aclrtStream, MT_LINE) {
  simulated::calls->synchronize(line);
  return ACL_SUCCESS;
}

namespace simulated {

// `kernel<<<blocks, nullptr, stream>>>(arguments)` becomes `kernel | Launch(blocks, nullptr,
// stream)(arguments)`.
struct Launch {
  Launch(uint32_t num_blocks, void*, aclrtStream, MT_LINE) : num_blocks(num_blocks), line(line) {}

  template <class Call>
  struct Bound {
    template <class Kernel>
    friend void operator|(Kernel* kernel, const Bound& bound) {
      const auto run = [&] { bound.call(kernel); };
      calls->launch(
          bound.launch.line, kernel_kind, bound.launch.num_blocks,
          [](const void* self) { (*static_cast<decltype(&run)>(self))(); }, &run);
    }

    const Launch& launch;
    Call call;
  };

  template <class... Argument>
  auto operator()(Argument... arguments) const {
    const auto call = [=](auto* kernel) { kernel(arguments...); };
    return Bound<decltype(call)>{*this, call};
  }

  uint32_t num_blocks;
  int line;
};

// The braces evaluate their arguments in order.
template <class... Parameter>
struct LauncherCall {
  LauncherCall(aclError (*launcher)(Parameter...), const Parameter&... values)
      : result(launcher(values...)) {}
  aclError result;
};
template <class... Parameter>
aclError call(aclError (*launcher)(Parameter...), const void* const* values) {
  return LauncherCall<Parameter...>{launcher, *static_cast<const Parameter*>(*values++)...}.result;
}

}  // namespace simulated
