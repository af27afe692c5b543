// Each thread reduces its own registers, and the lanes that share a run then exchange their results.

#include "ir/diagnostic.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

Expr combine(ReduceOp op, const Expr& a, const Expr& b) {
  return op == ReduceOp::sum ? a + b : op == ReduceOp::min ? min(a, b) : max(a, b);
}

}  // namespace

void emit_reduce(Emitter& emitter, const Reduce& reduce) {
  Source& out = emitter.out;
  const DType dtype = reduce.src->type.dtype();
  const RegisterLayout& source = emitter.register_layout(reduce.src);
  const auto halves = split_digits(source.axes[reduce.axis], reduce.run);
  if (!halves) refuse(emitter.where, "runs of {} cut across the layout of {}", reduce.run, reduce.src->name);
  // The registers of one run, as a layout of their own.
  const RegisterLayout within = RegisterLayout{{halves->first}}.select({0});
  const RegisterLayout runs = *source.coarsened(reduce.axis, reduce.run);

  out.open("");
  out.unroll("round", runs.num_registers(), 1, [&](const Expr& round) {
    std::vector<Expr> run = runs.coordinates(0, round);
    const auto element = [&](const Expr& reg) {
      std::vector<Expr> point = run;
      point[reduce.axis] = point[reduce.axis] * reduce.run + within.coordinates(0, reg)[0];
      const Expr value = out.verbatim(
          fmt::format("{}[{}]", out.name(reduce.src), out.text(source.register_of(point))), dtype);
      return reduce.op == ReduceOp::absmax ? abs(value) : value;
    };
    const Expr total = out.verbatim("total", dtype);
    out.line("{} total = {};", c_type(dtype), out.text(element(0)));
    if (within.num_registers() > 1) {
      out.unroll("reg", within.num_registers() - 1, 1, [&](const Expr& reg) {
        out.line("total = {};", out.text(combine(reduce.op, total, element(reg + 1))));
      });
    }
    for (const Digit& digit : halves->first) {
      if (digit.kind != Digit::Kind::thread) continue;
      if (kWarpSize % (digit.stride * digit.extent) != 0) {
        refuse(emitter.where,
               "axis {} of {} is spread over several warps: reduce along the last axis of a tile that "
               "was loaded from memory",
               reduce.axis, reduce.src->name);
      }
      for (int lanes = digit.stride; lanes < digit.stride * digit.extent; lanes *= 2) {
        const Expr other = out.verbatim(fmt::format("__shfl_xor_sync(~0u, total, {})", lanes), dtype);
        out.line("total = {};", out.text(combine(reduce.op, total, other)));
      }
    }
    if (reduce.dst.rank() < reduce.src.rank()) run.erase(run.begin() + reduce.axis);
    const std::string result = fmt::format("{}[{}]", out.name(reduce.dst),
                                           out.text(emitter.register_layout(reduce.dst).register_of(run)));
    out.line("{} = {};", result,
             out.text(reduce.clear ? total : combine(reduce.op, out.verbatim(result, dtype), total)));
  });
  out.close();
}

}  // namespace microtile::cuda
