// A kernel becomes a tree of steps once, and each thread runs them on a frame of its own.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/kernel.hpp"
#include "targets/cpu/view.hpp"

namespace microtile::cpu {

/// A place in a frame for one value, or for one in each lane. A type under 8 bits takes a byte.
struct Register {
  std::int64_t offset = 0;
  DType dtype = DType::int32;
};

/// The state of the block that a thread is running.
struct Frame {
  /// Registers and tiles.
  std::uint8_t* memory = nullptr;
  /// Belongs to the step that is running.
  std::uint8_t* scratch = nullptr;
  /// One for each plain buffer.
  std::vector<View> views;
  /// No array that a tile could be a view of overlaps one that the kernel writes.
  bool may_borrow = false;

  template <class T = std::uint8_t>
  T* at(Register place) const {
    return reinterpret_cast<T*>(memory + place.offset);
  }
  /// Sets a scalar to the low bits of `value`.
  void set(Register scalar, std::int64_t value) const { std::memcpy(at(scalar), &value, sizeof value); }

  std::int64_t integer(Register place, int lane = 0) const {
    switch (place.dtype) {
      case DType::int32: return at<std::int32_t>(place)[lane];
      case DType::int64: return at<std::int64_t>(place)[lane];
      case DType::uint32: return at<std::uint32_t>(place)[lane];
      case DType::int16: return at<std::int16_t>(place)[lane];
      case DType::uint16: return at<std::uint16_t>(place)[lane];
      case DType::int8: return at<std::int8_t>(place)[lane];
      default: return at(place)[lane];
    }
  }
};

using Step = std::function<void(Frame&)>;

/// Lays out a step's scratch memory.
class ScratchLayout {
 public:
  /// Returns the offset of a new piece.
  std::int64_t add(std::int64_t bytes) { return std::exchange(bytes_, bytes_ + round_up(bytes, kCacheLine)); }
  std::int64_t bytes() const { return bytes_; }

 private:
  std::int64_t bytes_ = 0;
};

/// Gives variables, buffers and intermediate values their places in a frame while steps are planned.
class FrameLayout {
 public:
  Register scalar(DType dtype);
  Register lanes(DType dtype, std::int64_t count);
  Register constant(DType dtype, std::int64_t bits);
  Register variable(const ir::Expr& variable);
  /// The index in Frame::views of a plain buffer.
  int view(const ir::Buffer& buffer);
  /// A tile's own memory.
  Register storage(const ir::Buffer& tile);
  void need(const ScratchLayout& scratch) { scratch_bytes_ = std::max(scratch_bytes_, scratch.bytes()); }

  std::int64_t bytes() const { return round_up(memory_bytes_, kCacheLine) + scratch_bytes_; }
  /// A frame in `bytes()` of memory that starts on a cache line. The views of arrays lack their data, shapes
  /// and strides.
  Frame instantiate(std::uint8_t* memory) const;

 private:
  std::int64_t memory_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
  std::vector<std::pair<Register, std::int64_t>> constants_;
  std::unordered_map<const ir::ExprNode*, Register> variables_;
  std::unordered_map<const ir::BufferNode*, int> view_indices_;
  std::vector<View> views_;
  /// Planning makes nodes of its own, whose addresses must not be reused while they are keys.
  std::vector<ir::Expr> known_variables_;
  std::vector<ir::Buffer> known_buffers_;
  std::vector<std::pair<int, Register>> tiles_;
};

/// A row-major tile at `data`.
View tile_view(const ir::Buffer& tile, std::uint8_t* data);

}  // namespace microtile::cpu
