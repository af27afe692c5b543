#include <fmt/format.h>

#include <unordered_map>

#include "ir/diagnostic.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile::ascend {
namespace {

/// Steps are numbered in the order in which they are written.
struct Span {
  int first;
  int last;

  bool holds(int step) const { return first <= step && step <= last; }
  bool meets(const Span& other) const { return first <= other.last && other.first <= last; }
};

struct Life {
  Area* area;
  Span span;
  ir::Location where;

  int bytes() const { return area->bytes * (area->slot.defined() ? 2 : 1); }
};

class Lives {
 public:
  explicit Lives(const Steps& body) {
    visit(body);
    for (Life& life : lives_) {
      const Span used = life.span;
      for (const Span& loop : loops_) {
        const int ends = (loop.holds(used.first) ? 1 : 0) + (loop.holds(used.last) ? 1 : 0);
        if (ends == 1 || (ends == 2 && life.area->carries))
          life.span = {std::min(life.span.first, loop.first), std::max(life.span.last, loop.last)};
      }
      // A ring's flags know only of its own uses.
      if (life.area->slot.defined()) life.span = {0, now_};
    }
  }

  std::vector<Life> in(Memory memory) const {
    std::vector<Life> found;
    std::copy_if(lives_.begin(), lives_.end(), std::back_inserter(found),
                 [&](const Life& life) { return life.area->memory == memory; });
    return found;
  }

 private:
  void visit(const Steps& steps) {
    for (const Step& step : steps) {
      const int first = ++now_;
      if (const Steps* body = body_of(step)) visit(*body);
      if (const auto* loop = step.as<Loop>(); loop != nullptr && !loop->walks_grid)
        loops_.push_back({first, now_});
      // What runs together is in use together.
      if (step.as<Together>() == nullptr && body_of(step) != nullptr) continue;
      for (const Effects& effects : all_effects(step)) {
        for (const AreaPtr& area : effects.reads) use(area.get(), first, step.where);
        for (const AreaPtr& area : effects.writes) use(area.get(), first, step.where);
      }
    }
  }

  void use(Area* area, int first, ir::Location where) {
    const auto [known, is_new] = numbers_.emplace(area, lives_.size());
    if (is_new) lives_.push_back({area, {first, now_}, where});
    Span& span = lives_[known->second].span;
    span = {std::min(span.first, first), now_};
  }

  int now_ = 0;
  std::vector<Life> lives_;
  std::unordered_map<const Area*, std::size_t> numbers_;
  std::vector<Span> loops_;
};

/// Largest first, each at the lowest address that is free for its whole life. Returns the one that ends last.
const Life& pack(std::vector<Life>& lives) {
  std::stable_sort(lives.begin(), lives.end(),
                   [](const Life& a, const Life& b) { return a.bytes() > b.bytes(); });
  std::vector<const Life*> by_address;
  for (const Life& life : lives) {
    int& address = life.area->address = 0;
    for (const Life* other : by_address) {
      if (other->span.meets(life.span) && other->area->address < address + life.bytes())
        address = std::max(address, other->area->address + other->bytes());
    }
    const auto is_later = [&](const Life* other) { return other->area->address > address; };
    by_address.insert(std::find_if(by_address.begin(), by_address.end(), is_later), &life);
  }
  return *std::max_element(lives.begin(), lives.end(), [](const Life& a, const Life& b) {
    return a.area->address + a.bytes() < b.area->address + b.bytes();
  });
}

void allocate(Memory memory, std::vector<Life> lives) {
  // Areas that share bytes make their pipes wait for each other.
  std::int64_t apart = 0;
  for (const Life& life : lives) apart += life.bytes();
  if (apart <= capacity(memory)) {
    int end = 0;
    for (const Life& life : lives) life.area->address = std::exchange(end, end + life.bytes());
    return;
  }
  const Life& top = pack(lives);
  const int needed = top.area->address + top.bytes();
  if (needed <= capacity(memory)) return;
  const Life& largest =
      *std::find_if(lives.begin(), lives.end(), [&](const Life& life) { return life.span.meets(top.span); });
  ir::refuse(
      largest.where,
      "the kernel needs {} bytes of {}, and Ascend 950 has {}: make tiles smaller, starting with {}, which "
      "takes {}",
      needed, name(memory), capacity(memory), largest.area->name, largest.bytes());
}

}  // namespace

void allocate(const Program& program) {
  const Lives lives(program.body);
  for (const Memory memory : {Memory::l0c, Memory::l1, Memory::l0a, Memory::l0b, Memory::fb, Memory::ub})
    allocate(memory, lives.in(memory));
}

}  // namespace microtile::ascend
