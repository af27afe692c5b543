#include "targets/simt/frame.hpp"

#include <stdexcept>

namespace microtile::simt {

using namespace ir;

namespace {

/// Whether this thread has anything to do in a loop. Undefined unless the loop holds only maps, whose
/// conditions read only fragments that it leaves alone.
Expr has_work(Emitter& emitter, const For& loop) {
  const std::vector<Buffer> written = accesses(loop.body).writes;
  Expr any;
  for (const Stmt& stmt : loop.body) {
    const auto* map = stmt.as<Map>();
    if (map == nullptr || !map->condition.defined() || uses(map->condition, loop.variable)) return {};
    bool is_settled = true;
    visit(map->condition, [&](const Expr& node) {
      if (node->op == Op::load)
        is_settled &= node->buffer->space == Space::fragment && !contains(written, node->buffer);
      // The condition may be guarding its own division.
      if (node->op == Op::div || node->op == Op::mod) is_settled &= as_constant(node->args[1]) > 0;
    });
    const Expr own = is_settled ? has_points(emitter, *map) : Expr();
    if (!own.defined()) return {};
    any = any.defined() && emitter.out.text(any) != emitter.out.text(own) ? any || own : own;
  }
  return loop.ring ? Expr() : any;
}

}  // namespace

void emit_array_parameters(Emitter& emitter) {
  Source& out = emitter.out;
  for (const Buffer& array : emitter.kernel.arrays) {
    std::string parameters = "mt::u8* " + out.name(array);
    for (const auto* list : {&array->shape, &array->strides}) {
      for (const Expr& value : *list) {
        if (value->op == Op::variable)
          parameters += fmt::format(", {} {}", c_type(value.dtype()), out.text(value));
      }
    }
    out.line("    {},", parameters);
  }
}

void emit_block_indices(Emitter& emitter, Expr place) {
  Source& out = emitter.out;
  const Kernel& kernel = emitter.kernel;
  if (kernel.splits > 1)
    out.line("const int {} = {};", out.text(kernel.split_index), out.text(place % kernel.splits));
  place = place / kernel.splits;
  // The last axis of the grid varies fastest.
  for (auto axis = kernel.grid.size(); axis-- > 0;) {
    const Expr& index = kernel.block_indices[axis];
    out.line("const {} {} = {};", c_type(index.dtype()), out.text(index),
             out.text(axis > 0 ? place % kernel.grid[axis] : place));
    if (axis > 0) place = place / max(kernel.grid[axis], 1);
  }
}

void declare_fragments(Emitter& emitter) {
  Source& out = emitter.out;
  for (const Buffer& tile : tiles_of(emitter.kernel)) {
    if (tile->space != Space::fragment) continue;
    const int registers = emitter.register_layout(tile).num_registers();
    if (is_packed(tile)) {
      out.line("mt::Run<{}, {}> {};", c_type(tile->type.dtype()), registers, out.name(tile));
    } else {
      out.line("mt::Registers<{}, {}> {};", c_type(tile->type.dtype()), registers, out.name(tile));
      // Nothing else writes the padding, and instructions and reductions read it.
      const RegisterLayout& layout = emitter.register_layout(tile);
      if (layout.shape() == tile_shape(tile)) continue;
      out.unroll("reg", registers, 1, [&](const Expr& reg) {
        Expr is_padding = constant(DType::boolean, 0);
        const std::vector<Expr> point = layout.coordinates(emitter.thread, reg);
        for (int axis = 0; axis < tile.rank(); ++axis)
          is_padding = is_padding || point[axis] >= tile->shape[axis];
        out.line("if ({}) {}[{}] = 0;", out.text(is_padding), out.name(tile), out.text(reg));
      });
    }
  }
}

void emit_statement(Emitter& emitter, const Stmt& stmt, const std::function<void(const Block&)>& emit_body) {
  Source& out = emitter.out;
  const auto nest = [&](const std::string& head) {
    out.open(head);
    emit_body(*body_of(stmt));
    out.close();
  };
  const auto emit_loop = [&](const For& loop) {
    const std::string step = out.text(loop.step);
    const Expr is_needed = has_work(emitter, loop);
    if (is_needed.defined()) out.open(fmt::format("if ({})", out.text(is_needed)));
    nest(fmt::format("ROLLED for ({0} {1} = {2}; {3}; {1} += {4})", c_type(loop.variable.dtype()),
                     out.text(loop.variable), out.text(loop.start), out.text(loop.variable < loop.stop),
                     loop.step->range.low > 0 ? step : fmt::format("mt::positive({})", step)));
    if (is_needed.defined()) out.close();
  };
  std::visit(
      Overloaded{[&](const Map& map) { emit_map(emitter, map); },
                 [&](const Reduce& reduce) { emit_reduce(emitter, reduce); },
                 [&](const Let& let) {
                   const std::string type = c_type(let.value.dtype());
                   std::string value = out.text(let.value);
                   if (is_integer(let.value.dtype()) && count_loads(let.value) > 0)
                     value = fmt::format("mt::opaque<{}>({})", type, value);
                   out.line("const {} {} = {};", type, out.text(let.variable), value);
                 },
                 emit_loop,
                 [&](const If& branch) { nest(fmt::format("if ({})", out.text(branch.condition))); },
                 [](const auto&) { throw std::logic_error("the target has no code for a statement"); }},
      stmt.node);
}

}  // namespace microtile::simt
