// What is done with a statement's temporaries once its instructions are known.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "targets/ascend/vector/workspace.hpp"

namespace microtile::ascend {
namespace {

/// Positions in a listing, both included.
struct Span {
  int first;
  int last;
};

struct Lifetimes {
  std::unordered_map<AreaPtr, Span> areas;
  std::vector<Span> loops;
  int position = 0;

  void add(const Steps& steps) {
    for (const Step& step : steps) {
      const int first = ++position;
      if (const Steps* body = body_of(step)) add(*body);
      if (step.as<Loop>() != nullptr) loops.push_back({first, position});
      const auto effects = effects_of(step);
      if (!effects) continue;
      for (const auto* list : {&effects->reads, &effects->writes}) {
        for (const AreaPtr& area : *list)
          areas.try_emplace(area, Span{first, first}).first->second.last = first;
      }
    }
  }
};

/// Lets a result take the place of an operand that nothing reads afterwards.
class Overwriter {
 public:
  Overwriter(const Steps& steps, const std::unordered_set<AreaPtr>& written_once)
      : written_once_(written_once) {
    lifetimes_.add(steps);
  }

  void edit(Steps& steps) {
    // An operand from outside a loop is read again in its next iteration.
    std::unordered_set<AreaPtr> written_here;
    for (Step& step : steps) {
      ++position_;
      if (Steps* body = body_of(step)) edit(*body);
      auto* instruction = step.as<VectorInstruction>();
      if (instruction == nullptr) continue;
      const std::vector<Local*> locals = locals_of(*instruction);
      if (works_in_place(*instruction) && written_once_.contains(locals[0]->area)) {
        const auto is_spent = [&](const Local* operand) {
          return written_here.contains(operand->area) &&
                 lifetimes_.areas.at(operand->area).last == position_ && operand->dtype == locals[0]->dtype &&
                 operand->area->bytes == locals[0]->area->bytes;
        };
        // A mask is no operand to overwrite.
        const auto operands = locals.begin() + (std::holds_alternative<Select>(*instruction) ? 2 : 1);
        if (const auto spent = std::find_if(operands, locals.end(), is_spent); spent != locals.end())
          places_[locals[0]->area] = place_of((*spent)->area);
      }
      for (const AreaPtr& area : effects_of(*instruction).writes) {
        if (written_once_.contains(area)) written_here.insert(area);
      }
      for (Local* local : locals) local->area = place_of(local->area);
    }
  }

 private:
  AreaPtr place_of(const AreaPtr& area) const {
    const auto found = places_.find(area);
    return found == places_.end() ? area : found->second;
  }

  const std::unordered_set<AreaPtr>& written_once_;
  Lifetimes lifetimes_;
  int position_ = 0;
  std::unordered_map<AreaPtr, AreaPtr> places_;
};

}  // namespace

Steps Workspace::in_place(Steps steps) const {
  Overwriter(steps, written_once_).edit(steps);
  return steps;
}

std::int64_t Workspace::peak_bytes(const Steps& steps) const {
  Lifetimes lifetimes;
  lifetimes.add(in_place(steps));
  std::vector<std::int64_t> changes(lifetimes.position + 2);
  for (auto [area, span] : lifetimes.areas) {
    if (!temporaries_.contains(area)) continue;
    for (const Span& loop : lifetimes.loops) {
      const bool meets = span.first <= loop.last && span.last >= loop.first;
      if (meets && (span.first < loop.first || span.last > loop.last))
        span = {std::min(span.first, loop.first), std::max(span.last, loop.last)};
    }
    changes[span.first] += area->bytes;
    changes[span.last + 1] -= area->bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return *std::max_element(changes.begin(), changes.end());
}

Steps Workspace::finish() {
  for (std::string& reason : notes_) lowering_.note(std::move(reason));
  Steps steps = in_place(std::move(steps_));
  walk(steps, [&](const Step& step) {
    const auto effects = effects_of(step);
    if (!effects) return;
    for (const AreaPtr& area : effects->writes) {
      if (written_once_.erase(area) != 0) area->name = fmt::format("v{}", lowering_.count_temporary());
    }
  });
  return steps;
}

void Workspace::hoist(Steps& body, std::unordered_set<const Area*>& constants) {
  const auto is_invariant = [&](const VectorInstruction& instruction) {
    const Effects effects = effects_of(instruction);
    const std::vector<Expr> scalars = expressions_of(instruction);
    // These depend on CTRL.
    const auto* convert = std::get_if<Convert>(&instruction);
    if (convert != nullptr && is_real(convert->dst.dtype) && info(convert->dst.dtype).bits == 8) return false;
    return effects.agent.pipe == Pipe::v && effects.writes.size() == 1 &&
           written_once_.contains(effects.writes[0]) &&
           std::all_of(effects.reads.begin(), effects.reads.end(),
                       [&](const AreaPtr& area) { return constants.contains(area.get()); }) &&
           std::all_of(scalars.begin(), scalars.end(),
                       [](const Expr& expr) { return expr->op == ir::Op::constant; });
  };
  Steps rest;
  for (Step& step : body) {
    if (auto* nested = step.as<Branch>()) hoist(nested->body, constants);
    const auto* instruction = step.as<VectorInstruction>();
    const bool moves = instruction != nullptr && is_invariant(*instruction);
    if (moves) constants.insert(effects_of(*instruction).writes[0].get());
    (moves ? steps_ : rest).push_back(std::move(step));
  }
  body = std::move(rest);
}

}  // namespace microtile::ascend
