#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "microtile/small_vector.hpp"
#include "microtile/types.hpp"

namespace microtile {

using Shape = SmallVector<std::int64_t, 4>;

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda, hip };
  Kind kind = Kind::cpu;
  int index = 0;

  static Device cpu() { return {}; }
  static Device cuda(int index = 0) { return {Kind::cuda, index}; }
  static Device hip(int index = 0) { return {Kind::hip, index}; }
  bool operator==(const Device&) const = default;
};

/// "cpu", "cuda:0" or "hip:0".
std::string to_string(Device device);

class Tensor;

/// Where a call's work is queued and where its memory comes from.
struct Context {
  /// A CUDA or HIP stream; null is the default stream.
  void* stream = nullptr;
  /// Returns a contiguous tensor, aligned to 16 bytes, for results and scratch. A framework passes its own
  /// allocator here; by default memory comes from the heap or from the GPU's stream-ordered pool.
  std::function<Tensor(const Shape&, DType, Device)> allocate;
};

/// A strided view of plain numbers of 8 bits or more. Copies share the memory.
class Tensor {
 public:
  /// Wraps memory. `strides` count elements and default to row-major; `owner` is kept alive.
  Tensor(void* data, DType dtype, Shape shape, Shape strides = {}, Device device = {},
         std::shared_ptr<void> owner = {});

  static Tensor empty(const Shape& shape, DType dtype, Device device = {}, const Context& context = {});

  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  Device device() const { return device_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const;
  bool is_contiguous() const;

  /// That of the element `offset` elements from the first.
  void* address(std::int64_t offset) const;
  /// Another view of the same memory, starting `offset` elements from this one.
  Tensor view(Shape shape, Shape strides = {}, std::int64_t offset = 0) const;
  /// Swaps the last two axes.
  Tensor T() const;
  /// Takes `start`, `start + step` and so on, short of `stop`. Bounds neither wrap nor clamp: with a negative
  /// step, a `stop` of -1 reaches index 0.
  Tensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// This tensor if it is on `device`, else a contiguous copy there.
  Tensor to(Device device, const Context& context = {}) const;

 private:
  void* data_;
  DType dtype_;
  Shape shape_;
  Shape strides_;
  Device device_;
  std::shared_ptr<void> owner_;
};

struct ScaledTensorOptions {
  /// float32; multiplies, and broadcasts against the shape without its block axis.
  std::optional<Tensor> global_scale;
  ScaleLayout scale_layout = ScaleLayout::row_major;
  /// The axis that blocks run along: the last, or for 8-bit formats the one before it.
  int axis = -1;
};

/// Packed elements and their block scales. Copies share the memory.
class ScaledTensor {
 public:
  /// Wraps existing bytes without copying, after checking their sizes. `data` is uint8
  /// [..., ceil(K * bits / 8)], packed from the low bit up. Row-major `scales` are uint8 [..., ceil(K /
  /// block)]; the other layouts are flat, one padded matrix after another.
  ScaledTensor(Tensor data, Tensor scales, const Format& format, Shape shape,
               ScaledTensorOptions options = {});

  const Tensor& data() const { return data_; }
  const Tensor& scales() const { return scales_; }
  const Format& format() const { return *format_; }
  const Shape& shape() const { return shape_; }
  const std::optional<Tensor>& global_scale() const { return options_.global_scale; }
  ScaleLayout scale_layout() const { return options_.scale_layout; }
  /// -1 if blocks run along the last axis, else the axis counted from the front.
  int axis() const { return options_.axis; }
  Device device() const { return data_.device(); }
  int rank() const { return static_cast<int>(shape_.size()); }

  ScaledTensor with_scale_layout(ScaleLayout layout, const Context& context = {}) const;
  ScaledTensor to(Device device, const Context& context = {}) const;
  /// Swaps the last two axes; the blocks move with theirs.
  ScaledTensor T() const;
  /// A view, with the bounds of `Tensor::slice`. A cut inside a block is refused, and so is one that does not
  /// leave a flat layout one run of whole tiles.
  ScaledTensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// A view without the first axis. A negative index counts from the end.
  ScaledTensor operator[](std::int64_t index) const;

 private:
  Tensor data_;
  Tensor scales_;
  const Format* format_;
  Shape shape_;
  ScaledTensorOptions options_;
};

/// A dense or scaled tensor.
using Operand = std::variant<Tensor, ScaledTensor>;

Type type_of(const Operand& operand);
const Shape& shape_of(const Operand& operand);
Device device_of(const Operand& operand);

/// A matrix, or a batch of them, in fractal (NZ) order, as an argument of a kernel. With the rows padded to
/// R, a multiple of 16, and the columns to C, a multiple of c0, element (r, c) lies at (c / c0) * R * c0 + r
/// * c0 + c % c0. Kernels neither read nor write the padding.
class Fractal {
 public:
  /// Wraps a contiguous array of the padded size, without copying. c0 is 32 bytes of elements, unless the
  /// array has more axes than `shape` and declares it: [..., C / c0, R, c0] or [..., C / c0, R / 16, 16, c0].
  /// A ScaledTensor has shape [..., R, C] and elements of 4 or 8 bits; only its data are in fractal order.
  Fractal(Operand array, Shape shape);

  const Operand& array() const { return array_; }
  const Shape& shape() const { return shape_; }
  /// How many elements of a row lie together.
  int c0() const { return c0_; }

 private:
  Operand array_;
  Shape shape_;
  int c0_;
};

}  // namespace microtile
