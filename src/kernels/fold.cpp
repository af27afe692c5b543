// One launch folds strips of both operands, and leaves a byte for each that says whether it is marked. A
// second one combines these, so nothing has to be cleared beforehand, which would keep the launches from
// overlapping.
#include "kernels/fold.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <bit>

#include "kernels/fold_strip.hpp"
#include "kernels/gemm_tile.hpp"
#include "kernels/scratch.hpp"

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;
using Buffers = std::span<const Buffer>;
using Output = StripRecipe::Output;

/// Marks are read as int64.
constexpr int kMarksInAWord = 8;
/// TMA wants rows of whole 16 bytes.
constexpr int kPadding = 16;

Tensor reinterpreted(const Tensor& memory, DType dtype, Shape shape, Shape strides = {}) {
  return {memory.data(), dtype, std::move(shape), std::move(strides), memory.device(), memory.owner()};
}

/// Matrices of bytes as the first of `words` that their rows are aligned to, or else as they are.
Tensor as_words(const Tensor& bytes, std::initializer_list<DType> words) {
  const Shape& shape = bytes.shape();
  const Shape& strides = bytes.strides();
  const auto offsets = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(bytes.data())) | shape[2] |
                       (shape[1] > 1 ? strides[1] : 0) | (shape[0] > 1 ? strides[0] : 0);
  for (const DType word : words) {
    const int size = info(word).bits / 8;
    if (strides[2] == 1 && offsets % size == 0)
      return reinterpreted(bytes, word, {shape[0], shape[1], shape[2] / size},
                           {strides[0] / size, strides[1] / size, 1});
  }
  return bytes;
}

std::int64_t row_bytes(const ScaledTensor& q, Output output) {
  if (output == Output::scales) return round_up(ceildiv(q.shape()[2], q.format().block), kPadding);
  return round_up(q.shape()[2], output == Output::codes ? kPadding : kInterleavedSpan);
}

Output a_output(Weights weights) {
  return weights == Weights::packed ? Output::interleaved_codes : Output::codes;
}
Output b_output(Weights weights) { return weights == Weights::packed ? Output::scales : Output::codes; }

bool widens_a(const GemmProblem& problem, Weights weights) {
  return weights == Weights::packed || a_rows(problem) <= b_rows(problem);
}

StripRecipe recipe_for(const ScaledTensor& q, Output output, Precision precision) {
  const auto blocks = static_cast<std::uint64_t>(ceildiv(q.shape()[2], q.format().block));
  const auto reach = static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil(blocks), 32, 512));
  // Eight threads load a whole line of scales.
  if (output == Output::scales) return {output, precision, 8, reach};
  // Two blocks for each thread waste fewer instructions, but a short launch waits for the longest chain of
  // them.
  const int lanes = output == Output::codes ? reach / 2 : reach;
  return {output, precision, std::clamp(lanes, 32, StripRecipe::kThreads), reach};
}

/// Each matrix has a multiple of this many strips: whole groups of a TileFilter, or whole words of marks.
int strips_together(const StripRecipe& recipe) {
  return recipe.output == Output::codes ? TileFilter::kRows / recipe.rows() : kMarksInAWord;
}

/// One operand's arguments.
struct Side {
  Side(const Queue& queue, const Operand& operand, Output output, Precision precision, std::int64_t rows)
      : q(std::get<ScaledTensor>(operand)),
        recipe(recipe_for(q, output, precision)),
        values(queue.scratch({q.shape()[0], rows, row_bytes(q, output)},
                             output == Output::scales ? DType::uint8 : DType::e4m3)) {}

  /// Padded, so that the number of rows does not change their alignment and with it the kernels.
  Shape factors_shape() const { return {q.shape()[0], round_up(q.shape()[1], kPadding / 4)}; }
  Shape groups_shape() const { return {q.shape()[0], ceildiv(q.shape()[1], TileFilter::kRows)}; }
  std::int64_t strips() const {
    return q.shape()[0] * round_up(ceildiv(values.shape()[1], recipe.rows()), strips_together(recipe));
  }

  /// Only bytes can be cleared of the spare bits at the end of a row.
  Tensor code_words() const { return q.shape()[2] % 8 == 0 ? as_words(q.data(), {DType::int64}) : q.data(); }

  const ScaledTensor& q;
  StripRecipe recipe;
  Tensor values;
};

std::int64_t size_of(const Shape& shape) { return shape[0] * shape[1]; }

void fold_program(const FoldStrip& a, const FoldStrip& b, const Buffer& marks) {
  const auto down = [](const FoldStrip& of) {
    return T::ceildiv(of.values.shape(1), of.rows() * strips_together(of)) * strips_together(of);
  };
  const T::Kernel block({marks.shape(0)}, {.threads = StripRecipe::kThreads});
  const auto compute = [&](const FoldStrip& of, const Expr& strip) {
    const Expr batch = T::let("batch", quotient(strip, down(of)));
    of.compute(batch, T::let("first_row", (strip - batch * down(of)) * of.rows()), marks(block[0]));
  };
  const Expr strip_of_b = T::let("strip_of_b", block[0] - a.q.shape(0) * down(a));
  if (const T::If is_a{strip_of_b < 0}) compute(a, block[0]);
  if (const T::If is_b{strip_of_b >= 0}) compute(b, strip_of_b);
}

/// Usually nothing is marked, which one block for each core finds out sooner than one for each tile.
class CombineProgram {
 public:
  static void trace(Buffers x) {
    const CombineProgram program(x[0]);
    if (const T::If is_first{program.block_[0] == 0}) x[1](0) = program.any_(0);
    program.widen(x[2], x[3]);
    if (x[4]) program.flag_groups(x[4]);
  }

 private:
  static constexpr int kThreads = StripRecipe::kThreads;

  explicit CombineProgram(Buffer marks) : marks_(std::move(marks)) {
    const Buffer seen = T::alloc_fragment({kThreads, 1}, DType::int32, "seen");
    T::clear(seen);
    for (const Expr& start : T::Serial(0, marks_.shape(0), 2 * kThreads)) {
      for (const auto& [i, one] : T::Parallel({kThreads, 1}))
        seen(i, 0) = seen(i, 0) | ((marks_(start + i) | marks_(start + kThreads + i)) != 0);
    }
    T::reduce_max(seen, any_, {.dim = 0});
  }

  void widen(const Buffer& q, const Buffer& wide) const {
    constexpr int kRows = 16;
    constexpr int kColumns = 1024;
    const int size = q.dtype().format().block;
    const Expr across = T::ceildiv(wide.shape(2), kColumns);
    const Expr down = T::ceildiv(wide.shape(1), kRows);
    for (const Expr& tile : T::Persistent(block_[0], wide.shape(0) * down * across, T::num_cores())) {
      for (const auto& [i, j] : T::Parallel({kRows, kColumns})) {
        const T::If is_needed(any_(0) != 0);
        const Expr batch = tile / across / down;
        const Expr row = tile / across % down * kRows + i;
        const Expr start = tile % across * kColumns;
        wide(batch, row, start + j) =
            q.data()(batch, row, start + j) * q.scales()(batch, row, start / size + j / size);
      }
    }
  }

  void flag_groups(const Buffer& flags) const {
    const Buffer found = T::alloc_fragment({kThreads, 1}, DType::int32, "found");
    const Expr words = marks_.shape(0) / flags.shape(0);
    for (const Expr& start : T::Persistent(block_[0] * kThreads, flags.shape(0), T::num_cores() * kThreads)) {
      T::clear(found);
      for (const Expr& word : T::Serial(words)) {
        for (const auto& [i, one] : T::Parallel({kThreads, 1})) {
          const T::If is_needed(any_(0) != 0);
          found(i, 0) = found(i, 0) | (marks_((start + i) * words + word) != 0);
        }
      }
      for (const auto& [i, one] : T::Parallel({kThreads, 1})) flags(start + i) = found(i, 0);
    }
  }

  Buffer marks_;
  T::Kernel block_{{T::num_cores()}, {.threads = kThreads}};
  Buffer any_ = T::alloc_fragment({1}, DType::int32, "any");
};

}  // namespace

std::int64_t folding_bytes(const GemmProblem& problem, Weights weights) {
  // A factor, a mark and a flag.
  constexpr int kMostBytesBeside = 6;
  const auto bytes = [&](const Operand& operand, Output output) {
    return row_bytes(std::get<ScaledTensor>(operand), output) + kMostBytesBeside;
  };
  return a_rows(problem) * bytes(problem.a, a_output(weights)) +
         b_rows(problem) * bytes(problem.b, b_output(weights)) +
         (widens_a(problem, weights) ? a_rows(problem) : b_rows(problem)) * 2 *
             round_up(depth(problem), kPadding);
}

FoldedProduct fold(const Queue& queue, const GemmProblem& problem, Weights weights, int tile_rows) {
  const bool is_packed = weights == Weights::packed;
  const Shape& shape = shape_of(problem.a);
  const std::int64_t padding = round_up(shape[1], tile_rows) - shape[1];
  const std::int64_t padding_bytes = shape[0] * padding * round_up(shape[2], kInterleavedSpan);
  const bool pads = is_affordable(problem, folding_bytes(problem, weights) + padding_bytes);
  const Side a(queue, problem.a, a_output(weights), problem.precision, shape[1] + (pads ? padding : 0));
  const Side b(queue, problem.b, b_output(weights), problem.precision, shape_of(problem.b)[1]);

  // The small arrays share one piece of memory, since each piece costs the host a call to an allocator.
  const std::int64_t num_strips = a.strips() + b.strips();
  const std::int64_t num_groups = size_of(a.groups_shape()) + size_of(b.groups_shape());
  const auto room = [](std::int64_t bytes) { return round_up(bytes, kPadding); };
  const std::int64_t total = room(num_strips) + room(4) +
                             4 * (size_of(a.factors_shape()) + size_of(b.factors_shape())) +
                             room(4 * num_groups);
  const Tensor memory = queue.scratch({total}, DType::uint8);
  std::int64_t used = 0;
  const auto take = [&](const Shape& shape, DType dtype) {
    Tensor taken = reinterpreted(memory.view({0}, {}, used), dtype, shape);
    used += room(taken.size() * info(dtype).bits / 8);
    return taken;
  };
  const Tensor marks = take({num_strips}, DType::uint8);
  FoldedProduct product{problem, problem, take({1}, DType::int32)};
  GemmProblem& narrow = product.narrow;
  narrow.a = a.values;
  narrow.a_factor = take(a.factors_shape(), DType::float32);
  narrow.b_factor = take(b.factors_shape(), DType::float32);

  Tensor b_values = b.values;
  std::optional<Tensor> b_scale_words, flags;
  if (is_packed) {
    const Tensor scales = b.values.slice(2, 0, ceildiv(depth(problem), b.q.format().block));
    narrow.b = ScaledTensor(b.q.data(), scales, b.q.format(), b.q.shape());
    if (b.q.scale_layout() == ScaleLayout::row_major) {
      b_scale_words = as_words(b.q.scales(), {DType::uint32, DType::uint16});
      b_values = as_words(b.values, {b_scale_words->dtype()});
    }
  } else {
    narrow.b = b.values;
    flags = take({num_groups}, DType::int32);
    product.filter = {flags->view(a.groups_shape()),
                      flags->view(b.groups_shape(), {}, size_of(a.groups_shape())), product.any_mark, false};
  }

  const auto fold_body = [a = a.recipe, b = b.recipe](Buffers x) {
    fold_program({a, x[0], x[1], {}, x[2], x[3]}, {b, x[4], x[5], x[6], x[7], x[8]}, x[9]);
  };
  queue.launch(
      {"fold",
       fmt::format(FMT_COMPILE("rows={},{} blocks={} precision={} weights={}"), a.recipe.rows(),
                   b.recipe.rows(), a.recipe.reach, name(problem.precision), is_packed ? "packed" : "folded"),
       fold_body},
      {{"a", a.q},
       {"a_words", a.code_words()},
       {"a_values", a.values},
       {"a_factors", narrow.a_factor},
       {"b", b.q},
       {"b_words", b.code_words()},
       {"b_scale_words", b_scale_words},
       {"b_values", b_values},
       {"b_factors", narrow.b_factor},
       {"marks", marks}});

  Operand& widened = widens_a(problem, weights) ? product.exact.a : product.exact.b;
  const Operand original = std::exchange(widened, wide_scratch(queue, problem, widened));
  queue.launch({"combine_marks", "", CombineProgram::trace},
               {{"marks", reinterpreted(marks, DType::int64, {num_strips / kMarksInAWord})},
                {"any_mark", product.any_mark},
                {"q", original},
                {"wide", widened},
                {"flags", flags}});
  return product;
}

}  // namespace microtile::kernels
