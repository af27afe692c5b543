#include <algorithm>

#include "ir/diagnostic.hpp"
#include "ir/placement.hpp"
#include "passes/passes.hpp"
#include "passes/shared_memory.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Deeper rings hide no more latency.
constexpr int kMostAutomaticStages = 8;
constexpr int kBarrierBytes = 8;

/// A swizzle repeats every eight rows, and the copy engine writes whole 128-byte lines.
int alignment(const SharedLayout& layout) { return layout.swizzled ? 8 * layout.slab_bytes : 128; }

using StagesOf = std::function<int(const Ring&)>;

class Allocator {
 public:
  explicit Allocator(Kernel& kernel)
      : kernel_(kernel), sources_(shuffle_in_place(kernel)), lifetimes_(find_lifetimes(kernel)) {
    for (const Buffer& tile : tiles_of(kernel)) {
      if (tile->space != Space::shared) continue;
      if (!sources_.contains(tile.get())) tiles_.push_back(tile);
      kernel.shared_layouts.try_emplace(tile.get(), shared_layout(tile));
    }
    std::stable_sort(tiles_.begin(), tiles_.end(), [](const Buffer& a, const Buffer& b) {
      return alignment(shared_layout(a)) > alignment(shared_layout(b));
    });
    walk(kernel.body, [&](const Stmt& stmt) { mailboxes_ += stmt.as<SumSplits>() != nullptr ? 1 : 0; });
  }

  /// Lays everything out with `stages_of` each ring, and returns the bytes used. Sharing memory costs waits,
  /// so tiles lie apart if they fit in `capacity` that way.
  std::int64_t place(const StagesOf& stages_of, int capacity) {
    const std::int64_t apart = place(stages_of, Sharing::none);
    if (apart <= capacity) return apart;
    const std::int64_t together = place(stages_of, Sharing::by_lifetime);
    return together < apart ? together : place(stages_of, Sharing::none);
  }

  const Buffer& largest() const {
    return *std::max_element(tiles_.begin(), tiles_.end(), [](const Buffer& a, const Buffer& b) {
      return shared_layout(a).bytes() < shared_layout(b).bytes();
    });
  }

  /// What the tiles that take the most room take.
  std::string describe_largest(const StagesOf& stages_of) const {
    constexpr std::size_t kListed = 4;
    std::vector<std::pair<std::int64_t, std::string>> sizes;
    for (const Buffer& tile : tiles_) {
      const int stages = slots(tile, stages_of);
      const std::int64_t bytes = shared_layout(tile).bytes();
      sizes.emplace_back(-bytes * stages, fmt::format("{}: {}{}", tile->name,
                                                      stages > 1 ? fmt::format("{} x ", stages) : "", bytes));
    }
    std::sort(sizes.begin(), sizes.end());
    std::string text = sizes[0].second;
    for (std::size_t index = 1; index < std::min(sizes.size(), kListed); ++index)
      text += ", " + sizes[index].second;
    return text;
  }

 private:
  enum class Sharing : std::uint8_t { none, by_lifetime };

  struct Placed {
    std::int64_t start;
    std::int64_t end;
    Lifetime lifetime;
  };

  /// Gives each tile the lowest place that no other needs at the same time.
  std::int64_t place(const StagesOf& stages_of, Sharing sharing) {
    std::vector<Buffer> order = tiles_;
    // Tiles that end later go lower, which leaves the earlier ones a single gap.
    if (sharing == Sharing::by_lifetime) {
      std::stable_sort(order.begin(), order.end(), [&](const Buffer& a, const Buffer& b) {
        return lifetimes_.at(a.get()).last > lifetimes_.at(b.get()).last;
      });
    }
    std::vector<Placed> placed;
    std::int64_t end = 0;
    for (const Buffer& tile : order) {
      SharedLayout& layout = kernel_.shared_layouts.at(tile.get());
      layout.stage_bytes = static_cast<int>(round_up(layout.bytes(), alignment(layout)));
      const std::int64_t bytes = std::int64_t{layout.stage_bytes} * slots(tile, stages_of);
      const Lifetime lifetime = sharing == Sharing::none ? Lifetime{} : lifetimes_.at(tile.get());
      std::int64_t start = 0;
      for (const Placed& other : placed) {
        if (other.lifetime.meets(lifetime) && other.start < start + bytes && start < other.end)
          start = round_up(other.end, alignment(layout));
      }
      const auto is_higher = [&](const Placed& other) { return other.start > start; };
      placed.insert(std::find_if(placed.begin(), placed.end(), is_higher), {start, start + bytes, lifetime});
      layout.offset = static_cast<int>(start);
      end = std::max(end, start + bytes);
    }
    for (const auto& [tile, source] : sources_)
      kernel_.shared_layouts.at(tile) = kernel_.shared_layouts.at(source.get());
    kernel_.barrier_offset = static_cast<int>(end);
    // One barrier says that a mailbox is full, and one that it is free to be filled.
    int barriers = 2 * mailboxes_;
    for (const Channel& channel : kernel_.channels) {
      if (!contains(channel.writers, Role::compute)) barriers += 2 * stages_of(kernel_.rings[channel.ring]);
    }
    return end + std::int64_t{barriers} * kBarrierBytes;
  }

  int slots(const Buffer& tile, const StagesOf& stages_of) const {
    const Channel* channel = channel_of(kernel_, tile);
    return channel != nullptr ? stages_of(kernel_.rings[channel->ring]) : 1;
  }

  Kernel& kernel_;
  /// The tiles that lie in the slots of another, which are not among `tiles_`.
  std::unordered_map<const BufferNode*, Buffer> sources_;
  std::unordered_map<const BufferNode*, Lifetime> lifetimes_;
  std::vector<Buffer> tiles_;
  int mailboxes_ = 0;
};

/// Gives each sum over splits room for the other splits' terms of one part.
Block with_mailboxes(Block body, const Kernel& kernel) {
  return rewrite(std::move(body), [&](Stmt stmt) -> Block {
    if (auto* sum = stmt.as<SumSplits>()) {
      const auto layout = kernel.register_layouts.find(sum->fragment.get());
      if (layout == kernel.register_layouts.end())
        refuse(stmt.where, "{} is never written", sum->fragment->name);
      const int registers = part_registers(layout->second, *sum).front().count;
      const int words = (kernel.splits - 1) * static_cast<int>(round_up(registers, 4));
      sum->mailbox =
          make_tile("mailbox", DType::float32, Space::shared, {words * layout->second.thread_span()});
    }
    return {std::move(stmt)};
  });
}

}  // namespace

Kernel allocate_shared(Kernel kernel, int capacity) {
  kernel.body = with_mailboxes(std::move(kernel.body), kernel);
  Allocator allocator(kernel);
  int automatic = kMostAutomaticStages;
  const auto stages_of = [&](const Ring& ring) { return ring.stages > 0 ? ring.stages : automatic; };
  while (automatic > 1 && allocator.place(stages_of, capacity) > capacity) --automatic;
  const std::int64_t bytes = allocator.place(stages_of, capacity);
  if (bytes > capacity) {
    const std::string largest = allocator.describe_largest(stages_of);
    int fitting = kMostStages;
    const auto fewer = [&](const Ring& ring) { return std::min(stages_of(ring), fitting); };
    while (fitting > 0 && allocator.place(fewer, capacity) > capacity) --fitting;
    // Blames the deepest ring if fewer stages would do, and else the largest tile.
    Location where = kernel.where;
    if (fitting == 0 && allocator.largest()->where.file != nullptr) where = allocator.largest()->where;
    int most = 1;
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (fitting == 0 || loop == nullptr || !loop->ring || kernel.rings[*loop->ring].stages <= most) return;
      most = kernel.rings[*loop->ring].stages;
      where = stmt.where;
    });
    refuse(where, "the tiles need {} bytes of shared memory and the limit is {} ({}): {}", bytes, capacity,
           largest,
           fitting > 0 ? fmt::format("num_stages={} fits", fitting)
                       : fmt::format("use smaller tiles, at most {}% of these",
                                     std::int64_t{capacity} * 100 / bytes));
  }
  for (Ring& ring : kernel.rings) ring.stages = stages_of(ring);
  kernel.shared_bytes = static_cast<int>(bytes);
  return kernel;
}

}  // namespace microtile::passes
