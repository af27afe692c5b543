// Follows the program with the accesses that may still be under way, and who is known to come after each.
// Where one meets a conflicting access, a handshake goes in between: one pipe raises a signal and the other
// waits for it, at the same point of the program, so that no path can leave the two unmatched.
#include <algorithm>
#include <tuple>

#include "targets/ascend/passes.hpp"
#include "targets/ascend/sequence.hpp"

namespace microtile::ascend {
namespace {

using Kind = Signal::Kind;

/// The hardware has 16, and some editions of the vendor's manual allow only these.
constexpr int kSemaphores = 11;
/// Products into fewer fractals than this may overtake each other.
constexpr int kLeastOrderedFractals = 10;

unsigned bit(Agent agent) { return 1U << (8 * static_cast<int>(agent.core) + static_cast<int>(agent.pipe)); }

/// Bytes of a memory on the chip, or all of an array.
struct Access {
  const ir::BufferNode* array;
  Memory memory;
  int begin;
  int end;
  bool writes;
  Agent agent;
  /// Its pipe finishes earlier instructions first.
  bool is_in_order;
  /// The variable of its ring, if it has one.
  const ir::ExprNode* slot;

  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && array == other.array && memory == other.memory && begin < other.end &&
           other.begin < end;
  }
  bool is_same(const Access& other) const {
    return std::tie(array, memory, begin, end, writes, agent) ==
           std::tie(other.array, other.memory, other.begin, other.end, other.writes, other.agent);
  }
};

bool is_in_order(const Step& step, Agent agent) {
  const auto* instruction = step.as<CubeInstruction>();
  if (const auto* product = instruction != nullptr ? std::get_if<Multiply>(instruction) : nullptr)
    return product->acc.rows * product->acc.columns >= kLeastOrderedFractals * kFractalRows * kFractalRows;
  return agent.pipe == Pipe::v || agent.pipe == Pipe::scalar;
}

std::vector<Access> accesses_of(const Step& outer) {
  std::vector<Access> found;
  const auto add = [&](const Step& step) {
    const auto effects = effects_of(step);
    if (!effects) return;
    const bool in_order = is_in_order(step, effects->agent);
    for (const bool writes : {false, true}) {
      for (const AreaPtr& area : writes ? effects->writes : effects->reads) {
        found.push_back({nullptr, area->memory, area->address, area->address + area->bytes, writes,
                         effects->agent, in_order, area->slot.get()});
      }
      if (const Buffer& array = writes ? effects->array_written : effects->array_read)
        found.push_back({array.get(), {}, 0, 1, writes, effects->agent, in_order, nullptr});
    }
  };
  add(outer);
  if (const Steps* body = body_of(outer)) walk(*body, add);
  return found;
}

class Pending {
 public:
  void add(const Access& access) {
    if (const auto known = find(access); known != entries_.end()) entries_.erase(known);
    entries_.push_back({access, 0});
  }

  /// The pipe of the latest access that `access` must wait for and does not.
  std::optional<Agent> blocker(const Access& access) const {
    const auto latest = std::find_if(entries_.rbegin(), entries_.rend(), [&](const Entry& entry) {
      const bool is_ordered = (entry.followers & bit(access.agent)) != 0 ||
                              (entry.access.agent == access.agent && access.is_in_order);
      return !is_ordered && entry.access.conflicts_with(access);
    });
    return latest == entries_.rend() ? std::nullopt : std::optional(latest->access.agent);
  }

  /// `to` comes after all that `from` has done or waited for.
  void order(Agent from, Agent to) {
    for (Entry& entry : entries_) {
      if (entry.access.agent == from || (entry.followers & bit(from)) != 0) entry.followers |= bit(to);
    }
  }

  void forget(const std::function<bool(const Access&)>& is_done) {
    std::erase_if(entries_, [&](const Entry& entry) { return is_done(entry.access); });
  }

  /// Keeps what holds on both paths. Returns whether that is less than before.
  bool join(const Pending& other) {
    bool has_changed = false;
    for (const Entry& theirs : other.entries_) {
      const auto ours = find(theirs.access);
      if (ours == entries_.end()) {
        entries_.push_back(theirs);
        has_changed = true;
      } else if ((ours->followers & ~theirs.followers) != 0) {
        ours->followers &= theirs.followers;
        has_changed = true;
      }
    }
    return has_changed;
  }

 private:
  struct Entry {
    Access access;
    unsigned followers;
  };

  std::vector<Entry>::iterator find(const Access& access) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const Entry& entry) { return entry.access.is_same(access); });
  }

  std::vector<Entry> entries_;
};

/// Writes each handshake as its wait, with no id.
void find_handshakes(Steps& steps, Pending& pending, const std::vector<Ring>& rings) {
  Steps ordered;
  for (Step& step : steps) {
    // What a loop or branch needs of earlier steps is settled once, before it.
    const std::vector<Access> accesses = accesses_of(step);
    for (const Access& access : accesses) {
      while (const auto from = pending.blocker(access)) {
        ordered.push_back({Signal{Kind::wait, *from, access.agent}, step.where});
        pending.order(*from, access.agent);
      }
    }
    if (const auto* signal = step.as<Signal>()) {
      pending.order(signal->from, signal->to);
    } else if (const auto* handover = step.as<Handover>()) {
      const Ring& ring = rings[handover->ring];
      if (handover->kind == Handover::Kind::commit) pending.order(ring.filler, ring.reader);
      if (handover->kind == Handover::Kind::release)
        pending.forget([&](const Access& access) { return access.slot == ring.slot.get(); });
    } else if (step.as<Loop>() != nullptr || step.as<Branch>() != nullptr) {
      const auto* loop = step.as<Loop>();
      for (bool repeats = true; repeats;) {
        Pending after = pending;
        find_handshakes(*body_of(step), after, rings);
        if (loop != nullptr && loop->walks_grid)
          after.forget([](const Access& access) { return access.array != nullptr; });
        repeats = pending.join(after) && loop != nullptr;
      }
    } else {
      for (const Access& access : accesses) pending.add(access);
    }
    ordered.push_back(std::move(step));
  }
  steps = std::move(ordered);
}

/// Turns handshakes and handovers into signals with ids.
class Signals {
 public:
  explicit Signals(const std::vector<Ring>& rings) : rings_(rings) {}

  Steps around(Steps body, ir::Location where) {
    body = expand(std::move(body));
    Sequence out(where);
    for (const Ring& ring : rings_) out.add(Define{ring.slot, 0, true});
    add_credits(Kind::raise, out);
    out.add(std::move(body));
    add_credits(Kind::wait, out);
    return out.take();
  }

 private:
  Steps expand(Steps steps) {
    Steps expanded;
    for (Step& step : steps) {
      Sequence out(step.where);
      if (Steps* body = body_of(step)) *body = expand(std::move(*body));
      if (const auto* signal = step.as<Signal>()) {
        shake_hands(signal->from, signal->to, out);
      } else if (const auto* handover = step.as<Handover>()) {
        hand_over(*handover, out);
      } else {
        expanded.push_back(std::move(step));
      }
      append(expanded, out.take());
    }
    return expanded;
  }

  void shake_hands(Agent from, Agent to, Sequence& out) {
    if (from == to) return out.add(Drain{from});
    if (from.core == to.core) return pass(from, to, 0, out);
    if (!ir::contains(links_, std::pair(from, to))) {
      if (std::ssize(links_) == kSemaphores) return relay(from, to, out);
      links_.emplace_back(from, to);
    }
    const auto id =
        static_cast<int>(std::find(links_.begin(), links_.end(), std::pair(from, to)) - links_.begin());
    // Without a receipt, a core that nothing else holds back would overflow the counter.
    out.add(Signal{Kind::wait, to, from, id});
    pass(from, to, id, out);
    out.add(Signal{Kind::raise, to, from, id});
  }

  /// Through the pipes of a link that runs the same way. Ten pairs of pipes can conflict each way, so there
  /// is one.
  void relay(Agent from, Agent to, Sequence& out) {
    const auto [near, far] = *std::find_if(links_.begin(), links_.end(),
                                           [&](const auto& link) { return link.first.core == from.core; });
    if (from != near) shake_hands(from, near, out);
    shake_hands(near, far, out);
    if (far != to) shake_hands(far, to, out);
  }

  void hand_over(const Handover& handover, Sequence& out) const {
    const Ring& ring = rings_[handover.ring];
    const Expr id = ring.slot + first_flag(handover.ring);
    switch (handover.kind) {
      case Handover::Kind::acquire: return out.add(Signal{Kind::wait, ring.reader, ring.filler, id});
      case Handover::Kind::commit: return pass(ring.filler, ring.reader, id, out);
      case Handover::Kind::release:
        out.add(Signal{Kind::raise, ring.reader, ring.filler, id});
        return out.add(Assign{ring.slot, ring.slot ^ 1});
    }
  }

  /// Every slot starts empty, and every link with a receipt.
  void add_credits(Kind kind, Sequence& out) const {
    for (int ring = 0; ring < std::ssize(rings_); ++ring) {
      for (const int slot : {0, 1})
        out.add(Signal{kind, rings_[ring].reader, rings_[ring].filler, first_flag(ring) + slot});
    }
    for (int id = 0; id < std::ssize(links_); ++id)
      out.add(Signal{kind, links_[id].second, links_[id].first, id});
  }

  static void pass(Agent from, Agent to, const Expr& id, Sequence& out) {
    out.add(Signal{Kind::raise, from, to, id});
    out.add(Signal{Kind::wait, from, to, id});
  }

  int first_flag(int ring) const {
    const auto has_same_pipes = [&](const Ring& other) { return other.filler == rings_[ring].filler; };
    return 1 + 2 * static_cast<int>(std::count_if(rings_.begin(), rings_.begin() + ring, has_same_pipes));
  }

  const std::vector<Ring>& rings_;
  /// Between the cores. Each core has its own counters, and a link takes the same one of both.
  std::vector<std::pair<Agent, Agent>> links_;
};

}  // namespace

void synchronise(Program& program) {
  Pending pending;
  find_handshakes(program.body, pending, program.rings);
  program.body = Signals(program.rings).around(std::move(program.body), program.kernel.where);
}

}  // namespace microtile::ascend
