// A copy becomes maps and a reduction. Quantization goes a strip at a time, since it keeps its values in a
// tile.
#include <numeric>

#include "passes/passes.hpp"
#include "targets/ascend/vector/lanes.hpp"
#include "targets/ascend/vector/statements.hpp"

namespace microtile::ascend {
namespace {

using ir::Copy;
using ir::Region;

/// Divides the count of a Quantize.
constexpr int kQuantizedLanes = 256;

void lower_expanded(Workspace& workspace, const Copy& copy) {
  for (const ir::Stmt& stmt : passes::expand_copy(copy, workspace.where())) {
    const auto* map = stmt.as<ir::Map>();
    map != nullptr ? lower_map(workspace, *map) : lower_reduce(workspace, std::get<ir::Reduce>(stmt.node));
  }
}

Region strip_of(const Region& region, const std::vector<Expr>& origins, const std::vector<int>& extents) {
  Region part = ir::part_of(region, origins, extents);
  part.lengths = region.lengths;
  for (std::size_t axis = 0; axis < part.lengths.size(); ++axis) {
    if (part.lengths[axis].defined()) part.lengths[axis] = part.lengths[axis] - origins[axis];
  }
  return part;
}

int count_of(const Region& region) {
  return std::accumulate(region.shape.begin(), region.shape.end(), 1, std::multiplies());
}

/// Whether TQUANT gives a copy's bytes, as long as its numbers are finite and no edge cuts a block.
bool suits_tquant(const Copy& copy) {
  const Format& format = copy.dst.buffer->type.format();
  const DType from = copy.src.buffer->type.dtype();
  const bool is_half = from == DType::bfloat16 || from == DType::float16;
  const bool has_types = format.element == DType::e4m3 ? is_half || from == DType::float32
                                                       : format.element == DType::e2m1 && is_half;
  return has_types && format.scale == DType::e8m0 && copy.rule == ScaleRule::floor &&
         copy.src.lengths.empty() && copy.dst.lengths.empty() && copy.src.shape.back() % format.block == 0 &&
         count_of(copy.src) % kQuantizedLanes == 0;
}

void quantize_natively(Workspace& workspace, const Copy& copy) {
  const Format& format = copy.dst.buffer->type.format();
  const DType from = copy.src.buffer->type.dtype();
  const int count = count_of(copy.src);
  const Buffer values =
      ir::make_tile(copy.dst.buffer->name + "_values", from, ir::Space::shared, copy.src.shape);
  lower_expanded(workspace, {copy.src, values});
  const Local codes = workspace.scratch(format.element, count);
  const Local scales = workspace.scratch(DType::uint8, count / format.block);
  const auto spare = [&] {
    return workspace.scratch(from, count / 16 + kQuantizedLanes / bytes_of(1, from));
  };
  workspace.emit(Quantize{codes, scales, workspace.rows_of(values).at, spare(), spare(), count});

  // Only an infinity or a NaN gives a scale this large.
  const int least_special = 255 - info(format.element).max_exponent;
  const Buffer largest = ir::make_tile("largest_scale", DType::int32, ir::Space::shared, {1});
  const Buffer widened =
      ir::make_tile("scale_bytes", DType::int32, ir::Space::shared, {count / format.block});
  lower_expanded(workspace, {workspace.view({scales, 0}, {count / format.block}), widened});
  lower_reduce(workspace, {widened, largest, ir::ReduceOp::max, 0, count / format.block, true});
  Expr is_right = to_scalar(workspace, ir::load(largest, {0})) < least_special;
  if (copy.dst.buffer->space == ir::Space::global) {
    const Expr& edge = copy.dst.buffer->shape.back();
    is_right =
        is_right && (edge % format.block == 0 || copy.dst.origin.back() + copy.dst.shape.back() <= edge);
  }
  is_right = workspace.define("keeps_bytes", is_right);

  const auto store = [&](const Local& dense, const Region& dst) {
    const std::vector<Expr> axes = ir::make_axes(dst.shape);
    const Buffer tile = workspace.view({dense, bytes_of(dst.shape.back(), dense.dtype)}, dst.shape);
    lower_map(workspace, {axes, dst.shape, dst.buffer, ir::indices_at(dst, axes), ir::load(tile, axes),
                          ir::Update::assign, ir::is_copied(copy, axes)});
  };
  workspace.branch(is_right, [&] {
    store(codes, ir::data_region(copy.dst));
    store(scales.as(format.scale), ir::scales_region(copy.dst));
  });
  workspace.branch(!is_right, [&] { lower_expanded(workspace, copy); });
}

void lower_copy(Workspace& workspace, const Copy& copy) {
  if (!copy.dst.buffer->type.is_scaled()) return lower_expanded(workspace, copy);
  std::vector<Cut> cuts;
  cuts.reserve(copy.src.shape.size());
  for (const int extent : copy.src.shape) cuts.push_back({extent, extent});
  cuts.back().least = copy.dst.buffer->type.format().block;
  workspace.in_strips(cuts, [&](const std::vector<Expr>& origins, const std::vector<int>& extents) {
    Copy part = copy;
    part.src = strip_of(copy.src, origins, extents);
    part.dst = strip_of(copy.dst, origins, extents);
    // Its values alone would fill the scratch space.
    if (count_of(part.src) * bytes_of(1, DType::float32) >= workspace.scratch_bytes()) throw Misfit();
    const bool is_native = workspace.dialect() == Dialect::pto && suits_tquant(part);
    is_native ? quantize_natively(workspace, part) : lower_expanded(workspace, part);
  });
}

}  // namespace

Steps lower_to_vector(const ir::Stmt& stmt, Lowering& lowering) {
  Workspace workspace(lowering, stmt);
  std::visit(
      ir::Overloaded{[&](const Copy& copy) { lower_copy(workspace, copy); },
                     [&](const ir::Map& map) { lower_map(workspace, map); },
                     [&](const ir::Reduce& reduce) { lower_reduce(workspace, reduce); },
                     [](const auto&) { throw std::logic_error("not a statement of the vector core"); }},
      stmt.node);
  return workspace.finish();
}

}  // namespace microtile::ascend
