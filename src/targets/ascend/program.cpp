#include "targets/ascend/program.hpp"

#include <fmt/format.h>

#include <iterator>
#include <utility>

#include "ir/printer.hpp"

namespace microtile::ascend {
namespace {

std::string text(Agent agent) {
  return fmt::format("{}.{}", agent.core == Core::cube ? "cube" : "vector", name(agent.pipe));
}

std::string text(const Step& step) {
  using ir::to_string;
  if (const auto effects = effects_of(step)) {
    const auto* cube = step.as<CubeInstruction>();
    return fmt::format(
        "{} {}", text(effects->agent),
        cube != nullptr ? ascend::to_string(*cube) : ascend::to_string(*step.as<VectorInstruction>()));
  }
  return std::visit(
      ir::Overloaded{
          [](const Define& define) {
            return fmt::format("{} {} = {}", define.is_mutable ? "var" : "let", to_string(define.variable),
                               to_string(define.value));
          },
          [](const Assign& assign) {
            return fmt::format("{} = {}", to_string(assign.variable), to_string(assign.value));
          },
          [](const Loop& loop) {
            return fmt::format("for {} in range({}, {}, {}):", to_string(loop.variable),
                               to_string(loop.start), to_string(loop.stop), to_string(loop.step));
          },
          [](const Branch& branch) { return fmt::format("if {}:", to_string(branch.condition)); },
          [](const Saturate& mode) {
            return fmt::format("{} saturate={}", text({mode.core, Pipe::scalar}), mode.is_on);
          },
          [](const Signal& signal) {
            const bool raises = signal.kind == Signal::Kind::raise;
            return fmt::format(
                "{} {}_{} {} {}: id={}", text(raises ? signal.from : signal.to), raises ? "set" : "wait",
                signal.from.core == signal.to.core ? "flag" : "semaphore", raises ? "for" : "from",
                text(raises ? signal.to : signal.from), to_string(signal.id));
          },
          [](const Drain& drain) { return text(drain.agent) + " barrier"; },
          [](const Handover& handover) {
            constexpr auto kKinds = std::to_array<std::string_view>({"acquire", "commit", "release"});
            return fmt::format("{} ring {}", kKinds.at(static_cast<std::size_t>(handover.kind)),
                               handover.ring);
          },
          [](const auto& /*together*/) { return std::string("together:"); }},
      step.node);
}

void print(const Steps& steps, int depth, std::string& out) {
  for (const Step& step : steps) {
    out += fmt::format("{:{}}{}\n", "", 2 * depth, text(step));
    if (const Steps* body = body_of(step)) print(*body, depth + 1, out);
  }
}

}  // namespace

const Steps* body_of(const Step& step) {
  if (const auto* loop = step.as<Loop>()) return &loop->body;
  if (const auto* branch = step.as<Branch>()) return &branch->body;
  if (const auto* together = step.as<Together>()) return &together->body;
  return nullptr;
}

Steps* body_of(Step& step) { return const_cast<Steps*>(body_of(std::as_const(step))); }

void append(Steps& steps, Steps more) { std::move(more.begin(), more.end(), std::back_inserter(steps)); }

void walk(const Steps& steps, const std::function<void(const Step&)>& visitor) {
  for (const Step& step : steps) {
    visitor(step);
    if (const Steps* body = body_of(step)) walk(*body, visitor);
  }
}

std::optional<Effects> effects_of(const Step& step) {
  if (const auto* cube = step.as<CubeInstruction>()) return effects_of(*cube);
  if (const auto* vector = step.as<VectorInstruction>()) return effects_of(*vector);
  return std::nullopt;
}

std::vector<Effects> all_effects(const Step& step) {
  std::vector<Effects> found;
  const auto add = [&](const Step& inner) {
    if (auto effects = effects_of(inner)) found.push_back(std::move(*effects));
  };
  add(step);
  if (const Steps* body = body_of(step)) walk(*body, add);
  return found;
}

std::vector<AreaPtr> areas_of(const Steps& steps) {
  std::vector<AreaPtr> areas;
  for (const Step& step : steps) {
    for (const Effects& effects : all_effects(step)) {
      for (const auto* list : {&effects.reads, &effects.writes}) {
        std::copy_if(list->begin(), list->end(), std::back_inserter(areas),
                     [&](const AreaPtr& area) { return !ir::contains(areas, area); });
      }
    }
  }
  return areas;
}

bool has_work(const Steps& steps, Core core) {
  bool found = false;
  walk(steps, [&](const Step& step) {
    const auto effects = effects_of(step);
    found = found || (effects && effects->agent.core == core);
  });
  return found;
}

std::string to_string(const Program& program) {
  std::string out = fmt::format("kernel {}:\n", program.kernel.name);
  for (const Staging& staging : program.stagings) {
    out += fmt::format("  staged {}: aligned to {}{}\n", ir::Names().of(staging.array), staging.alignment,
                       staging.pads ? ", padded with zeros" : "");
  }
  for (const AreaPtr& area : areas_of(program.body)) {
    out += fmt::format("  {}: {}{} bytes at {}\n", to_string(Local{area}), area->slot.defined() ? "2 x " : "",
                       area->bytes, area->address);
  }
  out += fmt::format("  blocks: {}\n", ir::to_string(program.num_blocks));
  print(program.body, 1, out);
  return out;
}

}  // namespace microtile::ascend
