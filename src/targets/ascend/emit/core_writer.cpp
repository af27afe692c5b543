#include "targets/ascend/emit/core_writer.hpp"

#include <algorithm>
#include <stdexcept>

namespace microtile::ascend {
namespace {

/// Those that a step of scalar work or of control evaluates itself.
std::vector<Expr> scalars_of(const Step& step) {
  if (const auto* define = step.as<Define>()) return {define->value};
  if (const auto* assign = step.as<Assign>()) return {assign->value};
  if (const auto* loop = step.as<Loop>()) return {loop->start, loop->stop, loop->step};
  if (const auto* branch = step.as<Branch>()) return {branch->condition};
  return {};
}

/// The largest parts of `expr` that depend on a stride and on nothing but the kernel's parameters.
void find_launch_parts(const Expr& expr, const ir::Kernel& kernel, std::vector<Expr>& parts) {
  bool is_known = true;
  bool has_stride = false;
  ir::visit(expr, [&](const Expr& node) {
    if (node->op != ir::Op::variable && node->op != ir::Op::load) return;
    const auto is_node = [&](const Expr& value) { return value.get() == node.get(); };
    bool is_parameter = false;
    for (const Buffer& array : kernel.arrays) {
      const bool is_stride = std::any_of(array->strides.begin(), array->strides.end(), is_node);
      has_stride = has_stride || is_stride;
      is_parameter =
          is_parameter || is_stride || std::any_of(array->shape.begin(), array->shape.end(), is_node);
    }
    is_known = is_known && is_parameter;
  });
  if (!has_stride) return;
  if (is_known) return parts.push_back(expr);
  for (const Expr& arg : expr->args) find_launch_parts(arg, kernel, parts);
}

}  // namespace

bool splits_channels(const StoreSums& store) {
  constexpr int kHalfGroup = 8;
  return store.order == StoreSums::Order::nz &&
         std::get<Global>(store.dst).array->signature.fractal_units == kHalfGroup;
}

CoreWriter::CoreWriter(Unit& unit, Core core, Dialect dialect)
    : unit_(unit),

      views_(unit.where),
      out_(unit.names, unit.where, [this](const Global& element) { return read(element); }),
      core_(core),
      dialect_(dialect),
      is_mixed_(has_work(unit.program.body, Core::cube) && has_work(unit.program.body, Core::vector)) {}

bool CoreWriter::takes(const Parameter& parameter) const {
  return parameter.variable.defined() ? out_.variables().contains(parameter.variable.get())
                                      : ir::contains(arrays_, parameter.array);
}

void CoreWriter::append_to(Lines& function) const {
  for (const auto& declaration : places_) function.paste(declaration.second);
  if (!places_.empty()) function.line("");
  function.append(views_);
  if (!views_.str().empty()) function.line("");
  function.append(out_);
}

std::string CoreWriter::use(const Buffer& array) {
  for (std::vector<Buffer>* arrays : {&arrays_, &unit_.arrays}) {
    if (!ir::contains(*arrays, array)) arrays->push_back(array);
  }
  return unit_.names.of(array);
}

std::string CoreWriter::label(const Area& area) { return fmt::format("{}_{}", area.name, name(area.memory)); }

Expr CoreWriter::offset_of(const Local& local) {
  const Area& area = *local.area;
  return area.slot.defined() ? area.slot * area.bytes + local.offset : local.offset;
}

int CoreWriter::bytes_of(const Area& area) { return area.slot.defined() ? 2 * area.bytes : area.bytes; }

std::string CoreWriter::pointer_to(const Global& global) {
  const std::string bytes =
      use(global.array) +
      (ir::is_constant(global.offset, 0) ? "" : " + " + out_.term(out_.shorten("offset", global.offset)));
  return fmt::format("reinterpret_cast<__gm__ {}*>({})", type(global.dtype), bytes);
}

void CoreWriter::in_own_block(const std::function<void()>& body) {
  if (has_own_block_) return body();
  out_.block("", body);
}

void CoreWriter::place(const Area& area, std::string declaration) {
  places_.emplace(std::pair{area.memory, area.address}, std::move(declaration));
}

void CoreWriter::limit(const Expr& pitch, std::int64_t most) {
  std::vector<Expr> parts;
  find_launch_parts(ir::substitute(pitch, definitions_), unit_.program.kernel, parts);
  for (const Expr& part : parts) {
    const auto is_same = [&](const Unit::PitchLimit& known) {
      return known.most <= most && ir::same(known.pitch, part);
    };
    if (std::none_of(unit_.pitch_limits.begin(), unit_.pitch_limits.end(), is_same))
      unit_.pitch_limits.push_back({part, most});
  }
}

void CoreWriter::report(const std::string& work, std::string_view call) {
  const std::string line = fmt::format("{}: {}", work, call);
  if (!ir::contains(unit_.instructions, line)) unit_.instructions.push_back(line);
}

void CoreWriter::report(const CubeInstruction& instruction, std::string_view call) {
  const auto load = [](const LoadFractals& node) {
    return fmt::format("{} to L1, {}", node.src.array->name,
                       node.order == LoadFractals::Order::nd ? "ND2NZ" : "DN2NZ");
  };
  const auto multiply = [](const Multiply& node) {
    return fmt::format("{} by {}, {}x{}x{}", name(node.a.at.dtype), name(node.b.at.dtype), node.a.rows,
                       node.b.rows, node.a.columns);
  };
  const auto store = [](const StoreSums& node) {
    const auto* global = std::get_if<Global>(&node.dst);
    return fmt::format("L0C to {}, {}, {}", global != nullptr ? global->array->name : "UB",
                       choose(node.order, {"NZ2ND", "NZ2DN", "NZ2NZ"}), node.mode());
  };
  const auto move = [&](const auto&) {
    const Effects effects = effects_of(instruction);
    const std::string_view to = name(effects.writes.front()->memory);
    return effects.reads.empty() ? fmt::format("zeros to {}", to)
                                 : fmt::format("{} to {}", name(effects.reads.front()->memory), to);
  };
  if (const auto* product = std::get_if<Multiply>(&instruction); product != nullptr && product->only_zeroes)
    return;
  report(std::visit(ir::Overloaded{load, multiply, store, move}, instruction), call);
}

bool CoreWriter::is_own(const Step& step) const {
  if (const auto effects = effects_of(step)) return effects->agent.core == core_;
  if (const auto* saturate = step.as<Saturate>()) return saturate->core == core_;
  if (const auto* drain = step.as<Drain>()) return drain->agent.core == core_;
  const auto* signal = step.as<Signal>();
  return signal != nullptr && (signal->kind == Signal::Kind::raise ? signal->from : signal->to).core == core_;
}

bool CoreWriter::is_kept(const Step& step) const {
  if (const auto* define = step.as<Define>()) return needed_.contains(define->variable.get());
  if (const auto* assign = step.as<Assign>()) return needed_.contains(assign->variable.get());
  const Steps* body = body_of(step);
  if (body == nullptr) return is_own(step);
  return std::any_of(body->begin(), body->end(), [&](const Step& inner) { return is_kept(inner); });
}

void CoreWriter::find_needed_variables() {
  // What a call needs shows when it is written.
  Unit draft(unit_.program);
  draft.names.enter_block();
  const std::unique_ptr<CoreWriter> calls = make_writer(draft, core_, dialect_);
  walk(draft.program.body, [&](const Step& step) {
    if (is_own(step)) calls->write_step(step);
  });
  needed_ = calls->out_.variables();
  const auto need = [&](const Expr& node) {
    if (node->op == ir::Op::variable) needed_.insert(node.get());
  };
  std::size_t known = 0;
  do {
    known = needed_.size();
    walk(unit_.program.body, [&](const Step& step) {
      if (!is_kept(step)) return;
      for (const Expr& scalar : scalars_of(step)) ir::visit(scalar, need);
    });
  } while (known != needed_.size());
}

void CoreWriter::write_body() {
  const Program& program = unit_.program;
  find_needed_variables();
  unit_.names.enter_block();
  if (shares_block()) out_.line("if ({} != 0) return;", builtins().place_in_block);
  for (const auto& [variable, value] : {std::pair{program.block_index, builtins().block_index},
                                        std::pair{program.block_count, builtins().block_count}}) {
    if (needed_.contains(variable.get()))
      out_.line("const {} {} = {};", scalar_type(variable.dtype()), unit_.names.of(variable), value);
  }
  write(program.body);
  unit_.where = program.kernel.where;
  write_barrier("ALL");
  unit_.names.leave_block();
}

void CoreWriter::write(const Steps& steps) {
  for (const Step& step : steps) {
    if (is_kept(step)) write_step(step);
  }
}

void CoreWriter::write_step(const Step& step) {
  if (step.where.line != 0) unit_.where = step.where;
  has_own_block_ = &step == lone_step_;
  const auto write_define = [&](const Define& define) {
    const std::string value = out_.text(define.value);
    out_.line("{}{} {} = {};", define.is_mutable ? "" : "const ", scalar_type(define.variable.dtype()),
              unit_.names.of(define.variable), value);
    if (!define.is_mutable) definitions_[define.variable.get()] = ir::substitute(define.value, definitions_);
  };
  const auto write_branch = [&](const Branch& branch) {
    const bool is_lone = branch.body.size() == 1 && !ir::as_constant(branch.condition);
    lone_step_ = is_lone ? &branch.body.front() : nullptr;
    out_.when(branch.condition, [&] { write(branch.body); });
  };
  const auto write_signal = [&](const Signal& signal) {
    if (signal.from.core == signal.to.core) return write_flag(signal);
    write_semaphore(signal, name((signal.kind == Signal::Kind::raise ? signal.from : signal.to).pipe));
  };
  const auto write_drain = [&](const Drain& drain) {
    // These two keep their order.
    if (drain.agent.pipe != Pipe::scalar && drain.agent.pipe != Pipe::v)
      write_barrier(name(drain.agent.pipe));
  };
  std::visit(ir::Overloaded{
                 write_define,
                 write_signal,
                 write_drain,
                 [&](const Assign& assign) {
                   const std::string value = out_.text(assign.value);
                   out_.line("{} = {};", unit_.names.of(assign.variable), value);
                 },
                 [&](const Loop& loop) { write_loop(loop); },
                 write_branch,
                 [&](const Together& together) { write(together.body); },
                 [](const Handover&) { throw std::logic_error("the program is not synchronised"); },
                 [&](const auto& call) { write(call); },
             },
             step.node);
}

void CoreWriter::write_loop(const Loop& loop) {
  const std::string start = out_.text(loop.start);
  const std::string stop = out_.text(out_.define(loop.variable->name + "_end", loop.stop));
  const std::string step = out_.text(out_.define(loop.variable->name + "_step", loop.step));
  unit_.names.enter_block();
  const std::string index = unit_.names.of(loop.variable);
  out_.block(fmt::format("for ({0} {1} = {2}; {1} < {3}; {4})", scalar_type(loop.variable.dtype()), index,
                         start, stop, step == "1" ? "++" + index : fmt::format("{} += {}", index, step)),
             [&] {
               if (loop.step->range.low <= 0 && !loop.walks_grid)
                 out_.line("if ({} <= 0) {};", step, builtins().trap);
               write(loop.body);
             });
  unit_.names.leave_block();
}

}  // namespace microtile::ascend
