// Each thread reduces its own registers, and the lanes that share a run then exchange their results. Warps
// that share one meet in shared memory.
#include <algorithm>
#include <iterator>
#include <limits>

#include "ir/placement.hpp"
#include "targets/simt/access.hpp"

namespace microtile::simt {
namespace {

using namespace ir;

/// What stands for the elements past the end of a padded axis.
Expr neutral(ReduceOp op, DType dtype) {
  if (op == ReduceOp::sum) return cast(dtype, -0.0F);
  if (op == ReduceOp::absmax) return cast(dtype, 0);
  const float infinity = std::numeric_limits<float>::infinity();
  return cast(dtype, op == ReduceOp::min ? infinity : -infinity);
}

class ReduceEmitter {
 public:
  ReduceEmitter(Emitter& emitter, const Reduce& reduce)
      : emitter_(emitter),
        out_(emitter.out),
        reduce_(reduce),
        dtype_(reduce.src->type.dtype()),
        source_(emitter.register_layout(reduce.src)),
        runs_(split_runs(source_, reduce, emitter.warp_size).value()),
        total_(out_.verbatim("total", dtype_)) {}

  void emit() {
    const RegisterLayout warps{{runs_.warps}};
    RegisterLayout parts = runs_.results;
    parts.axes.push_back(runs_.warps);
    for_each_result([&](const Expr& round) {
      reduce_registers(round);
      reduce_lanes();
      if (!reduce_.exchange) return finish(round);
      out_.open(
          fmt::format("if ({})", out_.text(parts.is_first_copy(emitter_.thread, emitter_.num_threads))));
      out_.line("mt::Run<{}, 1> partial;", c_type(dtype_));
      out_.line("partial.set(0, total);");
      part(round, warps.coordinates(emitter_.thread, 0)[0]).store("partial");
      out_.close();
    });
    emitter_.describe(fmt::format("{}: reduced by shuffles{}", reduce_.src->name,
                                  reduce_.exchange ? ", and across warps through shared memory" : ""));
    if (!reduce_.exchange) return;
    out_.line("mt::synchronize<{}>();", emitter_.num_threads);
    for_each_result([&](const Expr& round) {
      out_.line("{} total = {};", c_type(dtype_), part(round, 0).read());
      out_.unroll("sender", warps.shape()[0] - 1, 1,
                  [&](const Expr& sender) { add(out_.verbatim(part(round, sender + 1).read(), dtype_)); });
      finish(round);
    });
  }

 private:
  void for_each_result(const std::function<void(const Expr&)>& body) {
    out_.open("");
    out_.unroll("round", runs_.results.num_registers(), 1, body);
    out_.close();
  }

  void add(const Expr& term) { out_.line("total = {};", out_.text(combine(reduce_.op, total_, term))); }

  void reduce_registers(const Expr& round) {
    const int axis = reduce_.axis;
    const RegisterLayout within = RegisterLayout{{runs_.within}}.select({0});
    const auto element = [&](const Expr& reg) {
      std::vector<Expr> point = runs_.results.coordinates(0, round);
      if (reduce_.dst.rank() < reduce_.src.rank()) point.insert(point.begin() + axis, 0);
      point[axis] = point[axis] * reduce_.run + within.coordinates(0, reg)[0];
      Expr value = out_.verbatim(
          fmt::format("{}[{}]", out_.name(reduce_.src), out_.text(source_.register_of(point))), dtype_);
      if (reduce_.op == ReduceOp::absmax) value = abs(value);
      if (within.shape()[0] == reduce_.run) return value;
      return if_then_else(within.coordinates(emitter_.thread, reg)[0] < reduce_.run, value,
                          neutral(reduce_.op, dtype_));
    };
    out_.line("{} total = {};", c_type(dtype_), out_.text(element(0)));
    if (within.num_registers() > 1)
      out_.unroll("reg", within.num_registers() - 1, 1, [&](const Expr& reg) { add(element(reg + 1)); });
  }

  void reduce_lanes() {
    for (const Digit& digit : runs_.within) {
      if (digit.kind != Digit::Kind::thread) continue;
      for (int lanes = digit.stride; lanes < std::min(digit.stride * digit.extent, emitter_.warp_size);
           lanes *= 2)
        add(out_.verbatim(fmt::format(fmt::runtime(emitter_.shuffle_xor), "total", lanes), dtype_));
    }
  }

  /// Where one warp leaves its part of a result.
  Access part(const Expr& round, Expr index) const {
    std::vector<Digit> threads;
    for (const auto& digits : runs_.results.axes) {
      std::copy_if(digits.begin(), digits.end(), std::back_inserter(threads),
                   [](const Digit& digit) { return digit.kind == Digit::Kind::thread; });
    }
    // Neighbouring threads take neighbouring words, which lie in different banks.
    std::sort(threads.begin(), threads.end(),
              [](const Digit& a, const Digit& b) { return a.stride < b.stride; });
    index = (index * runs_.results.num_registers() + round) * runs_.results.num_holders() +
            RegisterLayout{{threads}}.coordinates(emitter_.thread, 0)[0];
    return {emitter_, reduce_.exchange, {index}, 1};
  }

  void finish(const Expr& round) {
    const std::string result = fmt::format("{}[{}]", out_.name(reduce_.dst), out_.text(round));
    out_.line("{} = {};", result,
              out_.text(reduce_.clear ? total_ : combine(reduce_.op, out_.verbatim(result, dtype_), total_)));
  }

  Emitter& emitter_;
  Source& out_;
  const Reduce& reduce_;
  DType dtype_;
  const RegisterLayout& source_;
  ReducedRuns runs_;
  Expr total_;
};

}  // namespace

void emit_reduce(Emitter& emitter, const Reduce& reduce) { ReduceEmitter(emitter, reduce).emit(); }

}  // namespace microtile::simt
