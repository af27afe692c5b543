#include <array>
#include <functional>
#include <numeric>

#include "targets/cpu/arithmetic.hpp"
#include "targets/cpu/planner.hpp"

namespace microtile::cpu {
namespace {

/// The source as [runs, run, inner], and the destination as [runs, inner].
struct Extents {
  std::int64_t runs;
  std::int64_t run;
  std::int64_t inner;
};

template <class T, ir::ReduceOp Op>
struct Reducer {
  static T term(T value) { return Op == ir::ReduceOp::absmax ? arithmetic::absolute(value) : value; }

  static T combine(T a, T b) {
    if constexpr (Op == ir::ReduceOp::sum) return arithmetic::add(a, b);
    if constexpr (Op == ir::ReduceOp::min) return arithmetic::minimum(a, b);
    return arithmetic::maximum(a, b);
  }

  /// Adjacent values go to interleaved partial results, which vectorise and keep a long sum accurate.
  static T reduce_adjacent(const T* values, std::int64_t count) {
    constexpr int kPartials = 32;
    T total = term(values[0]);
    std::int64_t done = 1;
    if (count >= kPartials) {
      std::array<T, kPartials> partials;
      for (int i = 0; i < kPartials; ++i) partials[i] = term(values[i]);
      for (done = kPartials; done + kPartials <= count; done += kPartials) {
        for (int i = 0; i < kPartials; ++i) partials[i] = combine(partials[i], term(values[done + i]));
      }
      total = std::accumulate(partials.begin() + 1, partials.end(), partials[0], combine);
    }
    for (; done < count; ++done) total = combine(total, term(values[done]));
    return total;
  }

  static void run(const Extents& extents, bool clear, const T* src, T* dst) {
    for (std::int64_t r = 0; r < extents.runs; ++r, dst += extents.inner) {
      if (extents.inner == 1) {
        const T total = reduce_adjacent(src, extents.run);
        *dst = clear ? total : combine(*dst, total);
        src += extents.run;
        continue;
      }
      for (std::int64_t k = 0; k < extents.run; ++k, src += extents.inner) {
        const bool first = clear && k == 0;
        for (std::int64_t i = 0; i < extents.inner; ++i)
          dst[i] = first ? term(src[i]) : combine(dst[i], term(src[i]));
      }
    }
  }
};

template <class T>
Step plan_typed(ir::ReduceOp op, Extents extents, bool clear, Register src, Register dst) {
  auto* run = Reducer<T, ir::ReduceOp::sum>::run;
  if (op == ir::ReduceOp::max) run = Reducer<T, ir::ReduceOp::max>::run;
  if (op == ir::ReduceOp::min) run = Reducer<T, ir::ReduceOp::min>::run;
  if (op == ir::ReduceOp::absmax) run = Reducer<T, ir::ReduceOp::absmax>::run;
  return [=](Frame& frame) { run(extents, clear, frame.at<T>(src), frame.at<T>(dst)); };
}

/// What every quantization starts with.
Step plan_row_magnitudes(const MicroKernels& kernels, Extents extents, bool clear, Register src,
                         Register dst) {
  return [=, &kernels](Frame& frame) {
    auto* results = frame.at<float>(dst);
    for (std::int64_t r = 0; r < extents.runs; ++r) {
      const float largest = kernels.largest_magnitude(frame.at<float>(src) + r * extents.run, extents.run);
      results[r] = clear ? largest : arithmetic::maximum(results[r], largest);
    }
  };
}

}  // namespace

Step plan(Planner& planner, const ir::Reduce& reduce) {
  const std::vector<int> shape = ir::tile_shape(reduce.src);
  const auto after_axis = shape.begin() + reduce.axis + 1;
  const Extents extents{std::accumulate(shape.begin(), after_axis, 1, std::multiplies<>()) / reduce.run,
                        reduce.run, std::accumulate(after_axis, shape.end(), 1, std::multiplies<>())};
  const Register src = planner.layout.storage(reduce.src);
  const Register dst = planner.layout.storage(reduce.dst);
  if (src.dtype == DType::float32 && reduce.op == ir::ReduceOp::absmax && extents.inner == 1)
    return plan_row_magnitudes(planner.kernels, extents, reduce.clear, src, dst);
  switch (src.dtype) {
    case DType::float32: return plan_typed<float>(reduce.op, extents, reduce.clear, src, dst);
    case DType::int32: return plan_typed<std::int32_t>(reduce.op, extents, reduce.clear, src, dst);
    default: return plan_typed<std::uint32_t>(reduce.op, extents, reduce.clear, src, dst);
  }
}

}  // namespace microtile::cpu
