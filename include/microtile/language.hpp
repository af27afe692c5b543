// The tile language. A tile program is a C++ function that calls these to describe one block's work:
//
//   namespace T = microtile::language;
//   T::Kernel block({T::ceildiv(A.shape(0), bm), T::ceildiv(B.shape(0), bn)});
//   auto a = T::alloc_shared({bm, bk}, A.dtype());
//   auto b = T::alloc_shared({bn, bk}, B.dtype());
//   auto acc = T::alloc_fragment({bm, bn}, DType::float32);
//   T::clear(acc);
//   for (const T::Expr& k : T::Pipelined(T::ceildiv(A.shape(1), bk))) {
//     T::copy(A.at({block[0] * bm, k * bk}), a);
//     T::copy(B.at({block[1] * bn, k * bk}), b);
//     T::gemm(a, b, acc, {.transpose_B = true});
//   }
//   T::copy(acc, C.at({block[0] * bm, block[1] * bn}));
//
// The function runs once for each signature; the body of each loop runs once, with a symbolic index.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "microtile/expr.hpp"
#include "microtile/types.hpp"

namespace microtile::ir {
struct BufferNode;
}

namespace microtile::language {

/// The line of the tile program that a message should name. `file` must outlive the kernel.
struct Location {
  const char* file;
  int line;
  static Location here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// While it lives, `locate` says which line is being traced. A front end in another language needs it for the
/// calls that take no Location, which otherwise blame the statement before them.
class Locator {
 public:
  explicit Locator(std::function<Location()> locate);
  Locator(const Locator&) = delete;
  Locator& operator=(const Locator&) = delete;
  ~Locator();

 private:
  std::function<Location()> outer_;
};

/// One axis of a subscript: a single index, which drops the axis, or a range. A range is not clamped. One
/// whose length is not a constant takes it from the other side of a copy.
struct Subscript {
  Subscript(Expr index) : start(std::move(index)) {}
  Subscript(int index) : start(index) {}
  /// `stop` may be left undefined, for the end of the axis.
  Subscript(Expr start, Expr stop) : start(std::move(start)), stop(std::move(stop)), is_range(true) {}

  Expr start;
  Expr stop;
  bool is_range = false;
};

class Element;
struct Region;

/// A kernel argument in global memory, or a tile. Reading past an argument's edge gives zero, and writes past
/// it are dropped.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::shared_ptr<const ir::BufferNode> node) : node_(std::move(node)) {}

  /// False for an argument that was left out.
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Buffer& other) const { return node_ == other.node_; }
  const ir::BufferNode* get() const { return node_.get(); }
  const ir::BufferNode* operator->() const { return node_.get(); }

  Type dtype() const;
  int rank() const;
  /// A negative axis counts from the end.
  Expr shape(int axis) const;

  /// The axis that a scaled buffer's blocks run along: the last, or for 8-bit formats the one before it. A
  /// tile takes it from the first copy to or from another scaled buffer, unless something else has used it.
  int block_axis() const;
  /// Declares the block axis of a scaled tile that nothing has used yet, and returns the tile.
  Buffer with_block_axis(int axis) const;
  /// The parts of a scaled buffer: its elements, in its own shape, and one scale for each block.
  Buffer data() const;
  Buffer scales() const;
  /// The tensor factor of an argument, or one if it has none. `row` indexes every axis but that of the
  /// blocks.
  Expr global_scale(std::vector<Expr> row) const;
  /// The same as a buffer, which tests false if there is none.
  Buffer global_scale() const;

  template <class... Indices>
  Element operator()(const Indices&... indices) const;
  /// The region that starts at `origin` and takes its size from the other side of a copy.
  Region at(std::vector<Expr> origin) const;
  /// `shape` spans the last axes.
  Region slice(std::vector<Expr> origin, std::vector<int> shape) const;
  /// As `Region::operator[]`.
  Region operator[](const std::vector<Subscript>& subscripts) const;

 private:
  std::shared_ptr<const ir::BufferNode> node_;
};

/// A box within a buffer.
struct Region {
  /// A whole tile, or the origin of an argument.
  Region(const Buffer& whole);
  Region(Buffer buffer, std::vector<Expr> origin, std::vector<int> shape, std::vector<int> axes = {})
      : buffer(std::move(buffer)),
        origin(std::move(origin)),
        shape(std::move(shape)),
        axes(std::move(axes)) {}

  /// A part of this region: `tile[{b, {0, 16}, {k, k + 32}}]`. Axes that are left out are taken whole. If
  /// every axis gets a single index, the result is an origin.
  Region operator[](const std::vector<Subscript>& subscripts) const;

  Buffer buffer;
  /// An index for every axis of the buffer.
  std::vector<Expr> origin;
  /// An extent of zero comes from the other side of a copy, and so do all if the shape is empty.
  std::vector<int> shape;
  /// The axis of the buffer that each axis of the box runs along. If empty, they are the last ones in order.
  std::vector<int> axes;
  /// For each axis of the box, if any: the run-time length of a slice of a tile. It counts in a copy whose
  /// other side has no constant length either.
  std::vector<Expr> lengths;
};

/// One element of a buffer: a place to read or write. An Expr made from it keeps the
/// value that the element had then.
class Element {
 public:
  Element(const Buffer& buffer, std::vector<Expr> indices);
  Element(const Element&) = default;
  ~Element() = default;

  operator Expr() const;
  DType dtype() const { return place_.dtype(); }

  // NOLINTBEGIN(misc-unconventional-assign-operator): these record a store.
  void operator=(const Expr& value) const;
  void operator=(const Element& value) const { *this = Expr(value); }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const Expr& value) const { *this = *this + value; }
  void operator-=(const Expr& value) const { *this = *this - value; }
  void operator*=(const Expr& value) const { *this = *this * value; }
  void operator/=(const Expr& value) const { *this = *this / value; }

 private:
  friend void atomic_add(const Element& element, const Expr& value);
  friend void atomic_max(const Element& element, const Expr& value);
  Expr place_;
};

template <class... Indices>
Element Buffer::operator()(const Indices&... indices) const {
  return Element(*this, {Expr(indices)...});
}

/// Updates an element of an argument that other blocks update too: int32 or uint32, or for
/// the sum also float32, float16 or bfloat16.
void atomic_add(const Element& element, const Expr& value);
void atomic_max(const Element& element, const Expr& value);

/// Collects the statements that are traced while it lives.
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 protected:
  Scope() = default;
  ~Scope();
  bool opened_ = false;
};

struct KernelOptions {
  /// A hint: how many threads compute.
  int threads = 0;
  /// Runs each block of the grid this many times, up to 8. See `Kernel::split` and `sum_splits`.
  int splits = 1;
};

/// Declares the grid. What is traced after it is the work of one block; blocks run in any order.
class Kernel {
 public:
  explicit Kernel(std::vector<Expr> grid, KernelOptions options = {}, Location where = Location::here());
  Expr operator[](int axis) const { return indices_.at(axis); }
  /// Which of its block's `splits` runs this is.
  Expr split() const { return split_; }

 private:
  std::vector<Expr> indices_;
  Expr split_;
};

/// How many blocks the device runs side by side: its multiprocessors or its threads.
Expr num_cores();

class Loop : public Scope {
 public:
  std::vector<Expr>::const_iterator begin() const { return indices_.begin(); }
  std::vector<Expr>::const_iterator end() const { return indices_.end(); }

 protected:
  enum class Kind : std::uint8_t { serial, unrolled, persistent, pipelined };
  Loop(Kind kind, const Expr& start, const Expr& stop, const Expr& step, int stages, Location where);

 private:
  std::vector<Expr> indices_;
};

/// `for (const Expr& i : Serial(start, stop, step))`. The step is positive.
struct Serial : Loop {
  explicit Serial(const Expr& stop, Location where = Location::here()) : Serial(0, stop, 1, where) {}
  Serial(const Expr& start, const Expr& stop, const Expr& step = 1, Location where = Location::here())
      : Loop(Kind::serial, start, stop, step, 0, where) {}
};

/// With constant bounds, traces its body for each of up to 256 constant indices. With others it is Serial.
struct Unroll : Loop {
  explicit Unroll(const Expr& stop, Location where = Location::here()) : Unroll(0, stop, 1, where) {}
  Unroll(const Expr& start, const Expr& stop, const Expr& step = 1, Location where = Location::here())
      : Loop(Kind::unrolled, start, stop, step, 0, where) {}
};

/// Serial, with the promise that no two iterations store to one element of an argument, as when a block takes
/// its share of a matrix's tiles. Their stores then need no order.
struct Persistent : Loop {
  Persistent(const Expr& start, const Expr& stop, const Expr& step, Location where = Location::here())
      : Loop(Kind::persistent, start, stop, step, 0, where) {}
};

struct PipelineOptions {
  /// Zero takes as many as fit.
  int num_stages = 0;
};

/// Gives Serial's result, while copies into shared tiles may run `num_stages` iterations ahead.
struct Pipelined : Loop {
  explicit Pipelined(const Expr& stop, PipelineOptions options = {}, Location where = Location::here())
      : Pipelined(0, stop, options, where) {}
  Pipelined(const Expr& start, const Expr& stop, PipelineOptions options = {},
            Location where = Location::here())
      : Loop(Kind::pipelined, start, stop, 1, options.num_stages, where) {}
};

/// Parallel, for a rank that is known only when the program is traced.
class ParallelScope : public Scope {
 public:
  explicit ParallelScope(const std::vector<int>& shape, Location where = Location::here());
  const std::vector<Expr>& axes() const { return axes_; }

 private:
  std::vector<Expr> axes_;
};

/// Elementwise work: `for (auto [i, j] : Parallel({m, n})) dst(i, j) = ...;`. Each store inside is made for
/// every point of the box before the next store begins. Loops, conditions and other Parallels may stand
/// inside.
template <std::size_t Rank>
class Parallel : ParallelScope {
 public:
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the rank is deduced from a braced list.
  explicit Parallel(const int (&shape)[Rank], Location where = Location::here())
      : ParallelScope({shape, shape + Rank}, where) {
    for (std::size_t axis = 0; axis < Rank; ++axis) point_[axis] = axes()[axis];
  }
  const std::array<Expr, Rank>* begin() const { return &point_; }
  const std::array<Expr, Rank>* end() const { return &point_ + 1; }

 private:
  std::array<Expr, Rank> point_;
};

/// `if (If scope{condition}) { ... }`. Only inside Parallel may the condition differ within a block.
struct If : Scope {
  explicit If(const Expr& condition, Location where = Location::here());
  explicit operator bool() const { return true; }
};

/// Computes a block-wide value once, here. It may read arguments that the kernel does not write.
Expr let(std::string name, const Expr& value, Location where = Location::here());

/// `nz` asks for a fractal tile on targets that have them. It changes no result.
enum class TileLayout : std::uint8_t { automatic, nz };

/// A tile in the memory that a block shares. A scaled tile carries its scales. Its contents start undefined.
Buffer alloc_shared(const std::vector<int>& shape, Type dtype, std::string name = "tile",
                    TileLayout layout = TileLayout::automatic, Location where = Location::here());
/// A tile of plain numbers in registers.
Buffer alloc_fragment(const std::vector<int>& shape, DType dtype, std::string name = "fragment",
                      Location where = Location::here());

/// Nothing, one number, or a vector in any memory. A whole argument is indexed as the argument that is
/// copied, or else from zero; if it has one element, that serves for all.
using Coefficient = std::variant<std::monostate, Expr, Region>;

struct CopyOptions {
  /// Swaps the last two axes of the source.
  bool transpose = false;
  /// A vector has a value for each column of the source.
  Coefficient scale;
  bool relu = false;
  bool atomic_add = false;
};

/// Copies between regions of one scaled type, or of any plain types. Those are converted in this order:
/// scale, ReLU, round to nearest even (integers saturate), add. Axes of one index need not line up. A region
/// with three axes is a batch, and a matrix that the source lacks leaves its destination untouched.
void copy(const Region& src, const Region& dst, const CopyOptions& options = {},
          Location where = Location::here());

// Between plain and scaled regions. Both apply the tensor factor of a scaled side that is an argument. A
// scaled region starts at a block boundary, and its last block may be partial.
void quantize(const Region& src, const Region& dst, ScaleRule rule = ScaleRule::floor,
              Location where = Location::here());

/// For an integer source: dst = (src - offset) * scale. Vectors have a value for each row.
struct DequantizeOptions {
  Coefficient scale;
  Coefficient offset;
};
void dequantize(const Region& src, const Region& dst, const DequantizeOptions& options = {},
                Location where = Location::here());

struct GemmOptions {
  bool transpose_A = false;
  bool transpose_B = false;
  bool clear_accum = false;
  Precision precision = Precision::high;
};

/// acc += a * b, for matrices in tiles. Real, scaled and int8 operands add to float32, and two int8 ones also
/// to int32. `acc` is a fragment, or one matrix of it at a constant index. Blocks run along K. Tensor factors
/// are left to the program.
void gemm(const Region& a, const Region& b, const Region& acc, GemmOptions options = {},
          Location where = Location::here());

void fill(const Region& dst, const Expr& value, Location where = Location::here());
void clear(const Region& dst, Location where = Location::here());

struct ReduceOptions {
  int dim = -1;
  /// False combines the result with what `dst` holds.
  bool clear = true;
};

// Between plain tiles or slices. Sums are float32, int32 or uint32. `dst` lacks the axis, or is shorter along
// it by a whole factor: then each of its elements takes one run of `src`.
void reduce_sum(const Region& src, const Region& dst, ReduceOptions options = {},
                Location where = Location::here());
void reduce_max(const Region& src, const Region& dst, ReduceOptions options = {},
                Location where = Location::here());
void reduce_min(const Region& src, const Region& dst, ReduceOptions options = {},
                Location where = Location::here());
void reduce_absmax(const Region& src, const Region& dst, ReduceOptions options = {},
                   Location where = Location::here());

/// Adds a float32 fragment over the splits of a block, in their order, and returns whether this split is the
/// one that holds the total. Every split must reach it, once: it may not stand in a loop, or under a
/// condition that can differ within the grid.
Expr sum_splits(const Buffer& fragment, Location where = Location::here());

/// As `sum_splits`, but lets the splits share out the totals, and so the work that follows. The fragment is
/// cut along `dim` into parts of `length` indices, at most one for each split; the last may be shorter.
/// Returns for each part whether this split is the one that holds its totals. A split may hold several.
std::vector<Expr> scatter_splits(const Buffer& fragment, int length, int dim = 0,
                                 Location where = Location::here());

}  // namespace microtile::language
