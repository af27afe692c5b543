#include "passes/shared_memory.hpp"

#include <algorithm>

#include "ir/shuffle.hpp"
#include "passes/run_ahead.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Whether a statement that touches a tile has no use for what the tile held.
bool starts_afresh(const Stmt& stmt, const Buffer& tile) {
  if (stmt.as<Reduce>() != nullptr || stmt.as<SumSplits>() != nullptr) return true;
  return filled_tile(stmt) == tile && !contains(own_accesses(stmt).reads, tile);
}

class LifetimeFinder {
 public:
  explicit LifetimeFinder(const Kernel& kernel) : kernel_(kernel) {
    for (const Stmt& top : kernel.body) {
      if (top.as<RoleBody>()->role == Role::compute) visit(top);
    }
  }

  Lifetime of(const Buffer& tile) const {
    const Uses& uses = uses_.at(tile.get());
    Lifetime life = uses.span;
    // A loop carries a tile into its next iteration, unless each overwrites it before all its other uses.
    const Lifetime& home = scopes_[uses.first_scope].span;
    const bool is_local = uses.starts_afresh && uses.span.last <= home.last;
    for (const Scope& scope : scopes_) {
      if (!scope.is_loop || !scope.span.meets(uses.span) || (is_local && scope.span.first <= home.first))
        continue;
      life = {std::min(life.first, scope.span.first), std::max(life.last, scope.span.last)};
    }
    if (channel_of(kernel_, tile) != nullptr) life.first = 0;
    // Outer scopes come first. A condition in a loop may change from one iteration to the next.
    for (const Scope& scope : scopes_) {
      if (scope.span.first > uses.span.first || scope.span.last < uses.span.last) continue;
      if (scope.is_loop) break;
      if (scope.condition.defined()) life.conditions.push_back(scope.condition);
    }
    return life;
  }

 private:
  struct Scope {
    Lifetime span;
    bool is_loop;
    Expr condition;
  };

  struct Uses {
    Lifetime span;
    /// Where the first use stands, and whether it overwrites the whole tile.
    std::size_t first_scope;
    bool starts_afresh;
  };

  void visit(const Stmt& owner) {
    const std::size_t scope = scopes_.size();
    const auto* loop = owner.as<For>();
    const auto* branch = owner.as<If>();
    scopes_.push_back({{++position_, 0}, loop != nullptr, branch != nullptr ? branch->condition : Expr()});
    const auto use = [&](const Buffer& tile, bool afresh) {
      uses_.try_emplace(tile.get(), Uses{{position_, 0}, scope, afresh}).first->second.span.last = position_;
    };
    for (const Channel& channel : kernel_.channels) {
      if (loop == nullptr || loop->ring != channel.ring) continue;
      for (const Buffer& tile : channel.tiles) use(tile, false);
    }
    for (const Stmt& stmt : *body_of(owner)) {
      ++position_;
      const Accesses own = own_accesses(stmt);
      for (const Buffer& tile : own.writes) use(tile, starts_afresh(stmt, tile));
      for (const Buffer& tile : own.reads) use(tile, false);
      if (body_of(stmt) != nullptr) visit(stmt);
    }
    scopes_[scope].span.last = position_;
  }

  const Kernel& kernel_;
  int position_ = 0;
  std::vector<Scope> scopes_;
  std::unordered_map<const BufferNode*, Uses> uses_;
};

/// The tile whose rows a map only shuffles, or null.
Buffer shuffled_tile(const Kernel& kernel, const Map& map) {
  const auto shuffle = find_shuffle(map, map.value);
  if (!shuffle || !same(shuffle->sum, map.value->args.back())) return {};
  const Buffer& source = map.value->buffer;
  int readers = 0;
  walk(kernel.body, [&](const Stmt& stmt) { readers += contains(own_accesses(stmt).reads, source) ? 1 : 0; });
  const bool lines_up = tile_shape(source) == map.shape && source->type.bits() >= 8 &&
                        std::equal(map.axes.begin(), map.axes.end() - 1, map.value->args.begin(), same);
  return readers == 1 && lines_up ? source : Buffer();
}

/// Threads may release a slot with their loads still under way. Only the channels that the copy engine is
/// known to refill have a fence against that.
bool is_only_multiplied(const Kernel& kernel, const Buffer& tile) {
  bool others_read = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    others_read |= stmt.as<Mma>() == nullptr && contains(own_accesses(stmt).reads, tile);
  });
  return !others_read;
}

/// Makes whoever acquires a slot of one channel acquire that of the `other` as well. Whoever has acquired or
/// received the first slot then has no need to acquire the second.
void acquire_together(Block& block, int channel, int other) {
  const auto is_signal = [](Signal::Kind kind, int wanted) {
    return [=](const Stmt& stmt) {
      const auto* signal = stmt.as<Signal>();
      return signal != nullptr && signal->kind == kind && signal->channel == wanted;
    };
  };
  for (Stmt& stmt : block) {
    if (Block* body = body_of(stmt)) acquire_together(*body, channel, other);
  }
  const auto acquires_other = is_signal(Signal::Kind::acquire, other);
  auto first = std::find_if(block.begin(), block.end(), is_signal(Signal::Kind::acquire, channel));
  if (first == block.end()) {
    first = std::find_if(block.begin(), block.end(), is_signal(Signal::Kind::wait, channel));
  } else if (std::none_of(block.begin(), first, acquires_other)) {
    first = block.insert(first, {Signal{Signal::Kind::acquire, other}, first->where}) + 1;
  }
  block.erase(std::remove_if(first, block.end(), acquires_other), block.end());
}

}  // namespace

bool Lifetime::meets(const Lifetime& other) const {
  for (const Expr& mine : conditions) {
    const auto is_opposite = [&](const Expr& theirs) { return same(!mine, theirs) || same(mine, !theirs); };
    if (std::any_of(other.conditions.begin(), other.conditions.end(), is_opposite)) return false;
  }
  return first <= other.last && other.first <= last;
}

std::unordered_map<const BufferNode*, Lifetime> find_lifetimes(const Kernel& kernel) {
  const LifetimeFinder finder(kernel);
  std::unordered_map<const BufferNode*, Lifetime> lifetimes;
  for (const Buffer& tile : tiles_of(kernel)) {
    if (tile->space == Space::shared) lifetimes[tile.get()] = finder.of(tile);
  }
  return lifetimes;
}

std::unordered_map<const BufferNode*, Buffer> shuffle_in_place(Kernel& kernel) {
  std::unordered_map<const BufferNode*, Buffer> sources;
  std::vector<std::pair<int, int>> channels;
  const auto number = [&](const Buffer& tile) {
    return static_cast<int>(channel_of(kernel, tile) - kernel.channels.data());
  };
  for (const Stmt& top : kernel.body) {
    if (top.as<RoleBody>()->role != Role::stage) continue;
    walk(*body_of(top), [&](const Stmt& stmt) {
      const auto* map = stmt.as<Map>();
      const Buffer source = map != nullptr ? shuffled_tile(kernel, *map) : Buffer();
      if (!source || !is_only_multiplied(kernel, map->dst)) return;
      // Other splits would write into a slot that only this one's readers have released.
      if (channel_of(kernel, source)->spans_splits && !channel_of(kernel, map->dst)->spans_splits) return;
      sources[map->dst.get()] = source;
      channels.emplace_back(number(source), number(map->dst));
    });
  }
  for (const auto& [channel, other] : channels) acquire_together(kernel.body, channel, other);
  return sources;
}

Overlaps::Overlaps(const Kernel& kernel) {
  const auto bytes_of = [&](const Buffer& tile) {
    const SharedLayout& layout = kernel.shared_layouts.at(tile.get());
    const Channel* channel = channel_of(kernel, tile);
    const int earlier_slots = channel != nullptr ? kernel.rings[channel->ring].stages - 1 : 0;
    return std::pair(layout.offset, layout.offset + earlier_slots * layout.stage_bytes + layout.bytes());
  };
  std::vector<Buffer> tiles = tiles_of(kernel);
  std::erase_if(tiles, [](const Buffer& tile) { return tile->space != Space::shared; });
  for (const Buffer& tile : tiles) {
    if (channel_of(kernel, tile) != nullptr) continue;
    const auto [start, end] = bytes_of(tile);
    for (const Buffer& other : tiles) {
      if (other != tile && bytes_of(other).first < end && start < bytes_of(other).second)
        others_[tile.get()].push_back(other);
    }
  }
}

std::vector<Buffer> Overlaps::with_overwritten(std::vector<Buffer> written) const {
  for (const Buffer& tile : std::vector(written)) {
    if (const auto found = others_.find(tile.get()); found != others_.end())
      written.insert(written.end(), found->second.begin(), found->second.end());
  }
  return written;
}

}  // namespace microtile::passes
