#include "targets/ascend/vector/workspace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "targets/ascend/vector/box.hpp"

namespace microtile::ascend {

using ir::Op;

Workspace::Workspace(Lowering& lowering, const ir::Stmt& stmt)
    : lowering_(lowering),
      where_(stmt.where),
      named_(ir::accesses(stmt)),
      written_(ir::accesses(lowering.kernel().body).writes) {}

void Workspace::note(const std::string& reason) {
  std::string text = fmt::format("line {}: {}", where_.line, reason);
  if (!ir::contains(notes_, text)) notes_.push_back(std::move(text));
}

AreaPtr Workspace::temporary(std::string name, int bytes) {
  return *temporaries_.insert(make_area(std::move(name), Memory::ub, bytes)).first;
}

const Rows& Workspace::rows_of(const Buffer& tile) {
  if (named_.touches(tile)) return lowering_.in_ub(tile);
  if (const auto found = tiles_.find(tile.get()); found != tiles_.end()) return found->second.second;
  const std::vector<int> shape = ir::tile_shape(tile);
  const int pitch = whole_blocks(bytes_of(shape.back(), tile->type.dtype()));
  int bytes = pitch;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) bytes *= shape[axis];
  const Rows rows{{temporary(tile->name, bytes), tile->type.dtype()}, pitch};
  return tiles_.try_emplace(tile.get(), tile, rows).first->second.second;
}

int Workspace::pitch_along(const Buffer& tile, int axis) {
  const std::vector<int> shape = ir::tile_shape(tile);
  int pitch = rows_of(tile).pitch;
  for (int inner = axis + 1; inner + 1 < tile.rank(); ++inner) pitch *= shape[inner];
  return pitch;
}

Local Workspace::place_of(const Buffer& tile, const std::vector<Expr>& indices) {
  Local place = rows_of(tile).at;
  for (int axis = 0; axis + 1 < tile.rank(); ++axis)
    place = place + cast(DType::int32, indices[axis]) * pitch_along(tile, axis);
  return place + bytes_of(cast(DType::int32, indices.back()), place.dtype);
}

Buffer Workspace::view(const Rows& rows, const std::vector<int>& shape) {
  Buffer tile = ir::make_tile(rows.at.area->name, rows.at.dtype, ir::Space::shared, shape);
  tiles_.try_emplace(tile.get(), tile, rows);
  return tile;
}

Buffer Workspace::as_bytes(const Buffer& buffer) {
  const DType dtype = buffer->type.dtype();
  if (buffer->space != ir::Space::global) {
    std::vector<int> shape = ir::tile_shape(buffer);
    shape.back() = bytes_of(shape.back(), dtype);
    return view({rows_of(buffer).at.as(DType::uint8), rows_of(buffer).pitch}, shape);
  }
  ir::BufferNode node = *buffer.get();
  node.type = node.signature.dtype = DType::uint8;
  node.signature.whole_bytes = true;
  node.shape.back() = ceildiv(node.shape.back() * (info(dtype).bits / 2), Expr(4));
  Buffer bytes(std::make_shared<const ir::BufferNode>(std::move(node)));
  viewed_arrays_.try_emplace(bytes.get(), bytes, buffer);
  return bytes;
}

const Buffer& Workspace::argument_of(const Buffer& array) const {
  const auto found = viewed_arrays_.find(array.get());
  return found == viewed_arrays_.end() ? array : found->second.second;
}

bool Workspace::is_written(const Buffer& array) const { return ir::contains(written_, argument_of(array)); }

Local Workspace::scratch(DType dtype, int count) {
  const int room = static_cast<int>(round_up(count, kComparedLanes));
  return {*written_once_.insert(temporary("lanes", bytes_of(room, dtype))).first, dtype};
}

bool Workspace::has_scalar_form(const Expr& expr) const {
  if (is_real(expr.dtype()) && expr.dtype() != DType::float32) return false;
  switch (expr->op) {
    case Op::load:
      return expr->buffer->space == ir::Space::global && argument_of(expr->buffer) == expr->buffer &&
             !is_written(expr->buffer);
    case Op::cast: return !is_real(expr->args[0].dtype());
    case Op::reinterpret: return info(expr.dtype()).bits == 32;
    case Op::constant:
    case Op::variable:
    case Op::select:
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::negate: return true;
    default: return !is_real(expr.dtype());
  }
}

bool Workspace::is_computable(const Expr& expr) {
  if (const auto found = computable_.find(expr.get()); found != computable_.end())
    return found->second.second;
  const bool result =
      expr->size <= kLongestScalar && has_scalar_form(expr) &&
      std::all_of(expr->args.begin(), expr->args.end(), [&](const Expr& arg) { return is_computable(arg); });
  computable_.try_emplace(expr.get(), expr, result);
  return result;
}

Expr Workspace::define(std::string name, const Expr& value) {
  if (value->args.empty()) return value;
  Expr variable = ir::variable(std::move(name), value->range, value.dtype(), ir::known_divisor(value));
  steps_.push_back({Define{variable, value}, where_});
  return variable;
}

bool Workspace::redirect(const Local& from, const Local& to) {
  const auto latest = std::find_if(steps_.rbegin(), steps_.rend(),
                                   [](const Step& step) { return step.as<Saturate>() == nullptr; });
  auto* instruction = latest == steps_.rend() ? nullptr : latest->as<VectorInstruction>();
  if (instruction == nullptr || !written_once_.contains(from.area)) return false;
  const Effects effects = effects_of(*instruction);
  if (effects.writes != std::vector{from.area}) return false;
  if (!works_in_place(*instruction) && ir::contains(effects.reads, to.area)) return false;
  Local& dst = *locals_of(*instruction)[0];
  dst = to.as(dst.dtype);
  return true;
}

Steps Workspace::collect(const std::function<void()>& body) {
  Steps outer = std::exchange(steps_, {});
  try {
    body();
  } catch (const Misfit&) {
    steps_ = std::move(outer);
    throw;
  }
  return std::exchange(steps_, std::move(outer));
}

void Workspace::branch(const Expr& condition, const std::function<void()>& body) {
  if (ir::is_constant(condition, 0)) return;
  if (ir::is_constant(condition, 1)) return body();
  Steps steps = collect(body);
  if (!steps.empty()) steps_.push_back({Branch{condition, std::move(steps)}, where_});
}

void Workspace::loop(const std::string& name, const Expr& start, const Expr& stop, int step,
                     const std::function<void(const Expr&)>& body) {
  const auto first = ir::as_constant(start);
  const auto end = ir::as_constant(stop);
  if (first && end && *end <= *first) return;
  if (first && end && *end <= *first + step) return body(start);
  const Expr index = ir::variable(
      name, {start->range.low, std::max(stop->range.high - step, start->range.low)}, DType::int32, step);
  Steps steps = collect([&] { body(index); });
  std::unordered_set<const Area*> constants;
  hoist(steps, constants);
  if (!steps.empty()) steps_.push_back({Loop{index, start, stop, step, std::move(steps)}, where_});
}

void Workspace::together(const std::function<void()>& body) {
  Steps steps = collect(body);
  std::vector<Pipe> pipes;
  bool repeats = false;
  walk(steps, [&](const Step& step) {
    repeats |= step.as<Loop>() != nullptr;
    const auto effects = effects_of(step);
    if (effects && !ir::contains(pipes, effects->agent.pipe)) pipes.push_back(effects->agent.pipe);
  });
  if (repeats && (pipes == std::vector{Pipe::mte2} || pipes == std::vector{Pipe::mte3})) {
    steps_.push_back({Together{std::move(steps)}, where_});
  } else {
    append(steps_, std::move(steps));
  }
}

}  // namespace microtile::ascend
