// The tile language's gemm, fill and reductions.
#include "ir/builder.hpp"
#include "ir/diagnostic.hpp"

namespace microtile::language {
namespace {

using namespace ir;

Region matrix(const Region& given, Location where) {
  Region region = squeezed(spelled_out(given, 2, where), 2);
  if (region.buffer->space == Space::global)
    refuse(where, "gemm takes tiles, and {} is an argument: copy it to a tile from alloc_shared",
           region.buffer->name);
  if (region.shape.size() != 2) {
    refuse(where, "gemm takes matrices, but {} has shape {}{}", region.buffer->name, region.shape,
           region.shape.size() > 2 ? ": pass one matrix of it, such as tile[b]" : ": give it two axes");
  }
  check_extents(region, where);
  return region;
}

/// The operand with K as its last axis.
Region k_major(const Region& given, bool is_k_major, std::string_view advice, Location where) {
  const Region region = matrix(given, where);
  Region operand = resolved(is_k_major ? region : swapped(region), where);
  const Type type = operand.buffer->type;
  if ((type.is_scaled() || type.bits() < 8) && buffer_axis(operand, 1) != operand.buffer.rank() - 1)
    refuse(where, "the blocks of {} ({}) must run along K: {}", operand.buffer->name, type.name(), advice);
  return operand;
}

/// Refuses shapes that do not fit, and looks for the flags with which they would.
void check_shapes(const Region& a, const Region& b, const Region& acc, const GemmOptions& options,
                  Location where) {
  const auto fits = [&](bool turns_a, bool turns_b) {
    return a.shape[turns_a ? 0 : 1] == b.shape[turns_b ? 1 : 0] &&
           acc.shape == std::vector{a.shape[turns_a ? 1 : 0], b.shape[turns_b ? 0 : 1]};
  };
  const bool turns_a = options.transpose_A;
  const bool turns_b = options.transpose_B;
  if (fits(turns_a, turns_b)) return;
  const int m = a.shape[turns_a ? 1 : 0];
  const int k = a.shape[turns_a ? 0 : 1];
  const int n = b.shape[turns_b ? 0 : 1];
  const int depth = b.shape[turns_b ? 1 : 0];
  const auto flag = [](char operand, bool value) {
    return fmt::format("transpose_{}={}", operand, value ? "True" : "False");
  };
  const std::string advice =
      fits(turns_a, !turns_b)    ? "pass " + flag('B', !turns_b)
      : fits(!turns_a, turns_b)  ? "pass " + flag('A', !turns_a)
      : fits(!turns_a, !turns_b) ? fmt::format("pass {} and {}", flag('A', !turns_a), flag('B', !turns_b))
      : k == depth               ? fmt::format("give {} shape [{}, {}]", acc.buffer->name, m, n)
                   : fmt::format("give {} shape [{}, {}]", b.buffer->name, turns_b ? n : k, turns_b ? k : n);
  refuse(
      where,
      "gemm got {} as [M, K] = [{}, {}], {} as [N, K] = [{}, {}] and {} as [M, N] = {}: {} must agree, so {}",
      a.buffer->name, m, k, b.buffer->name, n, depth, acc.buffer->name, acc.shape,
      k == depth ? "M and N" : "K", advice);
}

/// An origin, or a slice of unknown length, takes the source's shape without `axis`.
Region reduction_result(const Region& given, std::vector<int> shape, int axis, Location where) {
  Region dst = spelled_out(given, std::max<std::size_t>(shape.size() - 1, 1), where);
  shape[axis] = 1;
  if (dst.shape.size() < shape.size()) shape.erase(shape.begin() + axis);
  for (std::size_t along = 0; along < shape.size() && dst.shape.size() == shape.size(); ++along) {
    if (dst.shape[along] == 0 && !dst.lengths[along].defined()) dst.shape[along] = shape[along];
  }
  return resolved(std::move(dst), where);
}

void reduce(const Region& given_src, const Region& given_dst, ReduceOp op, ReduceOptions options,
            Location where) {
  const Region src = resolved(spelled_out(given_src, 3, where), where);
  for (const Buffer& side : {src.buffer, given_dst.buffer}) {
    if (side.dtype().is_scaled() || side->type == DType::int64) {
      refuse(where,
             "a reduction takes plain numbers of up to 32 bits, and {} is {}: {} it to a float32 fragment",
             side->name, side->type.name(), side->type.is_scaled() ? "dequantize" : "copy");
    }
  }
  const int rank = static_cast<int>(src.shape.size());
  if (options.dim < -rank || options.dim >= rank)
    refuse(where, "{} has {} axes, so dim must be {} to {}, got {}", src.buffer->name, rank, -rank, rank - 1,
           options.dim);
  const int axis = options.dim < 0 ? options.dim + rank : options.dim;
  const Region dst = reduction_result(given_dst, src.shape, axis, where);
  const bool keeps_axis = std::ssize(dst.shape) == rank && src.shape[axis] % dst.shape[axis] == 0;
  const int run = src.shape[axis] / (keeps_axis ? dst.shape[axis] : 1);
  std::vector<int> reduced = src.shape;
  reduced[axis] /= run;
  if (!keeps_axis && rank > 1) reduced.erase(reduced.begin() + axis);
  if (reduced != dst.shape) {
    refuse(where, "{} {} is not {} {} with axis {} dropped or divided: give it shape {}", dst.buffer->name,
           dst.shape, src.buffer->name, src.shape, axis, reduced);
  }

  const DType from = src.buffer->type.dtype();
  const DType dtype = is_real(from) || is_real(dst.buffer->type.dtype()) ? DType::float32
                      : from == DType::uint32                            ? from
                                                                         : DType::int32;
  const auto held = [&](const Region& region, bool is_read) {
    const Buffer& buffer = region.buffer;
    if (buffer->space == Space::fragment && buffer->type == dtype && is_whole_tile(region) &&
        std::ssize(region.shape) == buffer.rank() && src.buffer != dst.buffer) {
      return buffer;
    }
    Buffer fragment = alloc_fragment(region.shape, dtype, buffer->name + "_held", where);
    if (is_read) Builder::current().add({Copy{region, fragment}, where}, "a reduction");
    return fragment;
  };
  const Reduce node{held(src, true), held(dst, !options.clear), op, axis, run, options.clear};
  Builder::current().add({node, where}, "a reduction");
  if (node.dst != dst.buffer) Builder::current().add({Copy{node.dst, dst}, where}, "a reduction");
}

}  // namespace

void gemm(const Region& a, const Region& b, const Region& acc, GemmOptions options, Location where) {
  Builder& builder = Builder::current();
  builder.latest = where;
  check_shapes(matrix(a, where), matrix(b, where), matrix(acc, where), options, where);
  Mma mma{k_major(a, !options.transpose_A,
                  options.transpose_A ? "drop transpose_A" : "pass transpose_A, or give it as [M, K]", where),
          k_major(b, options.transpose_B,
                  options.transpose_B ? "drop transpose_B" : "give it as [N, K] with transpose_B", where),
          resolved(matrix(acc, where), where), options.clear_accum, options.precision};
  builder.add({std::move(mma), where}, "gemm");
}

void fill(const Region& dst, const Expr& value, Location where) {
  const Region region = resolved(spelled_out(dst, 3, where), where);
  const Type type = region.buffer->type;
  if (Builder::current().in_parallel())
    refuse(
        where,
        "only stores to elements may stand inside Parallel: assign to an element of {}, or fill it outside",
        region.buffer->name);
  if (type.is_scaled()) {
    if (value->op != Op::constant || value->integer != 0 || value->real != 0)
      refuse(where, "{} is {} and can only be filled with 0: fill a fragment, and quantize that",
             region.buffer->name, type.name());
    fill(data_region(region), 0, where);
    // The rest of a block that is cleared in part still needs its scale.
    Region scales = scales_region(region);
    const bool ends_row =
        constant_difference(region.buffer->shape.back(), region.origin.back()) == region.shape.back();
    if (!ends_row) scales.shape.back() = region.shape.back() / type.format().block;
    if (scales.shape.back() == 0) return;
    return fill(scales, reinterpret(type.format().scale, constant(DType::uint8, 0)), where);
  }
  const ParallelScope box(region.shape, where);
  Element(region.buffer, indices_at(region, box.axes())) = value;
}

void clear(const Region& dst, Location where) { fill(dst, 0, where); }

void reduce_sum(const Region& src, const Region& dst, ReduceOptions options, Location where) {
  reduce(src, dst, ReduceOp::sum, options, where);
}

void reduce_max(const Region& src, const Region& dst, ReduceOptions options, Location where) {
  reduce(src, dst, ReduceOp::max, options, where);
}

void reduce_min(const Region& src, const Region& dst, ReduceOptions options, Location where) {
  reduce(src, dst, ReduceOp::min, options, where);
}

void reduce_absmax(const Region& src, const Region& dst, ReduceOptions options, Location where) {
  reduce(src, dst, ReduceOp::absmax, options, where);
}

}  // namespace microtile::language
