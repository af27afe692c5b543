#pragma once

#include <cstddef>

namespace microtile::sim {

/// A stack on which a function runs until it pauses. A paused function may be abandoned, so it must own
/// nothing at that point.
class Fibre {
 public:
  /// Fibres with different numbers keep the tops of their stacks in different sets of the cache.
  explicit Fibre(int number);
  ~Fibre();
  Fibre(const Fibre&) = delete;
  Fibre& operator=(const Fibre&) = delete;

  /// The next `resume` calls `body`, which must not throw.
  void start(void (*body)());
  void resume();
  /// From inside: returns to the caller of `resume`.
  void pause();

 private:
  [[noreturn]] static void enter(Fibre* self);

  std::byte* stack_;
  std::byte* top_;
  void (*body_)() = nullptr;
  // The stack pointers of whichever sides are not running.
  void* inside_ = nullptr;
  void* outside_ = nullptr;
  // For AddressSanitizer: the frames that it keeps off this stack, and the caller's stack.
  [[maybe_unused]] void* frames_ = nullptr;
  [[maybe_unused]] const void* outside_bottom_ = nullptr;
  [[maybe_unused]] std::size_t outside_bytes_ = 0;
};

}  // namespace microtile::sim
