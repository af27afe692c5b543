// A launch switches stacks millions of times, and swapcontext makes a system call for each.
#include "sim/core/fibre.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>

#if defined(__SANITIZE_ADDRESS__)
#define MICROTILE_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MICROTILE_ASAN
#endif
#endif

#ifdef MICROTILE_ASAN
#include <sanitizer/asan_interface.h>
#define IF_ASAN(statement) statement
#else
#define IF_ASAN(statement)
#endif

/// Pushes the registers that a call preserves, leaves the stack pointer in `*from`, and pops them from `to`.
/// A fibre that has yet to start receives `argument`.
extern "C" void microtile_switch_stacks(void* argument, void** from, void* to);

#define SWITCH_STACKS(instructions)                                                 \
  asm(".pushsection .text\n.balign 16\n.globl microtile_switch_stacks\n"            \
      ".hidden microtile_switch_stacks\n.type microtile_switch_stacks, %function\n" \
      "microtile_switch_stacks:\n" instructions "\n.popsection")

#if defined(__x86_64__)
SWITCH_STACKS(R"(
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rsi)
  mov %rdx, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");
// A function starts with a return address on top of an aligned stack.
constexpr int kFrameWords = 8;
constexpr int kReturnWord = 6;
#elif defined(__aarch64__)
SWITCH_STACKS(R"(
  stp x29, x30, [sp, -160]!
  stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]
  stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x9, sp
  str x9, [x1]
  mov sp, x2
  ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]
  ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  ldp x29, x9, [sp], 160
  mov x30, xzr
  ret x9)");
constexpr int kFrameWords = 20;
constexpr int kReturnWord = 1;
#else
#error "the simulator's fibres need x86-64 or AArch64"
#endif

namespace microtile::sim {
namespace {

constexpr std::size_t kStackBytes = 512 << 10;
/// Whole pages of any size.
constexpr std::size_t kGuardBytes = 64 << 10;
constexpr std::size_t kCacheLine = 64;

}  // namespace

Fibre::Fibre(int number) {
  void* memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, kGuardBytes, PROT_NONE);
  stack_ = static_cast<std::byte*>(memory);
  top_ = stack_ + kStackBytes - number * 37 % 1024 * kCacheLine;
}

Fibre::~Fibre() {
  IF_ASAN(__asan_unpoison_memory_region(stack_, kStackBytes));
  munmap(stack_, kStackBytes);
}

void Fibre::start(void (*body)()) {
  // Abandoned frames leave their red zones behind.
  IF_ASAN(if (inside_ != nullptr)
              __asan_unpoison_memory_region(inside_, top_ - static_cast<std::byte*>(inside_)));
  auto* frame = reinterpret_cast<std::uintptr_t*>(top_) - kFrameWords;
  std::fill_n(frame, kFrameWords, 0);
  frame[kReturnWord] = reinterpret_cast<std::uintptr_t>(&enter);
  inside_ = frame;
  body_ = body;
}

void Fibre::resume() {
  IF_ASAN(void* frames = nullptr; __sanitizer_start_switch_fiber(&frames, stack_, kStackBytes));
  microtile_switch_stacks(this, &outside_, inside_);
  IF_ASAN(__sanitizer_finish_switch_fiber(frames, nullptr, nullptr));
}

void Fibre::pause() {
  IF_ASAN(__sanitizer_start_switch_fiber(&frames_, outside_bottom_, outside_bytes_));
  microtile_switch_stacks(nullptr, &inside_, outside_);
  IF_ASAN(__sanitizer_finish_switch_fiber(frames_, &outside_bottom_, &outside_bytes_));
}

void Fibre::enter(Fibre* self) {
  IF_ASAN(__sanitizer_finish_switch_fiber(self->frames_, &self->outside_bottom_, &self->outside_bytes_));
  self->body_();
  self->pause();
  std::abort();
}

}  // namespace microtile::sim
