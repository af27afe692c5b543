// What a simulated kernel asks of the library on every GPU. Both compile this file, the kernel with no other
// header.
#pragma once

namespace microtile::sim::simt {

/// The kernel's lines are numbered from one more than this, and its headers' lines below.
constexpr int kLinesBeforeBody = 100000;

/// A register that holds this, or this with its last bit flipped, may be touched only with `touch_register`.
constexpr unsigned kPoison = 0x7FEDA5C2;

enum class Use : unsigned char { load, store, atomic };

/// Each takes the line of the call first. An `offset` counts from the start of the kernel's shared memory.
struct ThreadCalls {
  unsigned (*thread_index)(int);
  unsigned (*block_index)(int);
  void (*trap)(int, const char* cause);
  void (*index_outside)(int, long long index, int extent);

  void (*declare_registers)(int, void* registers, int bytes);
  void (*touch_register)(int, const void* reg);
  void (*drop_registers)(int);

  /// These return where the bytes really are.
  void* (*access_shared)(int, Use use, long long offset, int bytes);
  void* (*access_global)(int, Use use, unsigned long long address, int bytes);
};

/// What a compiled kernel exports.
struct Exports {
  const ThreadCalls** thread_calls;
  /// Likewise, where it keeps a pointer to the calls that are its machine's own.
  void* calls;
  /// Runs one thread. Each parameter is given by its address.
  void (*run)(const void* const* parameters);
};

}  // namespace microtile::sim::simt
