// Layouts spread from the fragments of matrix instructions to everything that shares a map with them. Where
// none reaches, the largest map gets a layout that suits memory, and spreading goes on from there.
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/diagnostic.hpp"
#include "ir/placement.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Reductions are cheapest within one such group of threads.
constexpr int kWarp = 32;
/// Code is unrolled over registers. Far beyond what a thread has, it would take minutes to assemble.
constexpr int kMostRegisters = 1024;

int product(const std::vector<int>& extents) {
  return std::reduce(extents.begin(), extents.end(), 1, std::multiplies());
}

/// Each thread takes runs along the last axis. The threads are spread so as to take the fewest runs, then to
/// pad least, then to keep each row within one warp. Those that are left over hold copies.
RegisterLayout coalesced_layout(std::vector<int> shape, int run, int threads) {
  const std::size_t rank = shape.size();
  shape.back() /= run;
  shape.insert(shape.begin(), 3 - rank, 1);
  const int usable = threads & -threads;
  const auto cost = [&](const std::vector<int>& spread) {
    int runs = 1;
    for (int axis = 0; axis < 3; ++axis) runs *= static_cast<int>(ceildiv(shape[axis], spread[axis]));
    return std::tuple(runs, product(spread), std::max(spread[2], kWarp), -spread[2], -spread[1]);
  };
  std::vector<int> best = {1, 1, 1};
  for (int lanes = 1; lanes <= usable; lanes *= 2) {
    for (int rows = 1; lanes * rows <= usable; rows *= 2) {
      for (int layers = 1; lanes * rows * layers <= usable; layers *= 2) {
        if (cost({layers, rows, lanes}) < cost(best)) best = {layers, rows, lanes};
      }
    }
  }
  RegisterLayout layout{{{}, {}, {register_digit(run, 1)}}};
  int threads_used = 1;
  for (int axis = 2; axis >= 0; --axis) {
    layout.axes[axis].push_back(thread_digit(best[axis], threads_used));
    const int registers = layout.num_registers();
    layout.axes[axis].push_back(
        register_digit(static_cast<int>(ceildiv(shape[axis], best[axis])), registers));
    threads_used *= best[axis];
    std::erase_if(layout.axes[axis], [](const Digit& digit) { return digit.extent == 1; });
  }
  layout.axes.erase(layout.axes.begin(), layout.axes.end() - static_cast<std::ptrdiff_t>(rank));
  return layout;
}

/// The layout for a fragment each of whose indices is an axis of the map, an axis over a constant, or zero.
std::optional<RegisterLayout> projected(const Map& map, RegisterLayout layout, const Expr& access) {
  std::vector<int> kept;
  for (const Expr& index : access->args) {
    if (index->range.low == 0 && index->range.high == 0) {
      kept.push_back(static_cast<int>(layout.axes.size()));
      layout.axes.emplace_back();
      continue;
    }
    const bool divided = index->op == Op::div && as_constant(index->args[1]) > 0;
    const Expr& variable = divided ? index->args[0] : index;
    const auto axis =
        std::find_if(map.axes.begin(), map.axes.end(), [&](const Expr& of) { return same(of, variable); });
    if (axis == map.axes.end() || contains(kept, axis - map.axes.begin())) return std::nullopt;
    kept.push_back(static_cast<int>(axis - map.axes.begin()));
    auto coarse = layout.coarsened(kept.back(), divided ? static_cast<int>(index->args[1]->integer) : 1);
    if (!coarse) return std::nullopt;
    layout = std::move(*coarse);
  }
  layout = layout.select(kept);
  const std::vector<int> covered = layout.shape();
  const std::vector<int> shape = tile_shape(access->buffer);
  if (!std::equal(covered.begin(), covered.end(), shape.begin(), std::greater_equal())) return std::nullopt;
  return layout;
}

/// The digits for `length` indices from `start` on, if they begin where the threads take their first turn.
std::optional<std::vector<Digit>> window(std::vector<Digit> digits, std::int64_t start, int length) {
  const auto upper = std::find_if(digits.rbegin(), digits.rend(), [](const Digit& digit) {
                       return digit.kind == Digit::Kind::thread;
                     }).base();
  int period = 1;
  std::for_each(digits.begin(), upper, [&](const Digit& digit) { period *= digit.extent; });
  if (start % period != 0) return std::nullopt;
  if (upper == digits.end()) return digits;
  upper->extent = static_cast<int>(ceildiv(length, period));
  digits.erase(upper + 1, digits.end());
  return digits;
}

/// The digits for a variable whose own digits `index` only puts in another order, as when runs are
/// interleaved.
std::optional<std::vector<Digit>> reordered(const std::vector<Digit>& digits, const Expr& index,
                                            const Expr& variable, int length) {
  if (count_loads(index) > 0 || !uses(index, variable)) return std::nullopt;
  std::vector<std::pair<int, Digit>> by_weight;
  int weight = 1;
  for (Digit digit : digits) {
    for (; digit.extent > 1; digit.extent /= by_weight.back().second.extent) {
      const int part = digit.extent % 2 == 0 ? 2 : digit.extent;
      by_weight.emplace_back(weight, Digit{digit.kind, part, digit.stride});
      digit.stride *= part;
      weight *= part;
    }
  }
  std::vector<Digit> result;
  for (weight = 1; weight < length;) {
    const auto step = as_constant(substitute(index, {{variable.get(), weight}}));
    const auto found = std::find_if(by_weight.begin(), by_weight.end(),
                                    [&](const auto& entry) { return entry.first == step; });
    if (found == by_weight.end()) return std::nullopt;
    const Digit digit = found->second;
    by_weight.erase(found);
    weight *= digit.extent;
    result.push_back(digit);
  }
  return by_weight.empty() && weight == length ? std::optional(result) : std::nullopt;
}

/// The same points for each thread, taken along the last axis first and in runs as long as they can be.
RegisterLayout in_reading_order(RegisterLayout layout) {
  int registers = 1;
  std::for_each(layout.axes.rbegin(), layout.axes.rend(), [&](std::vector<Digit>& axis) {
    for (Digit digit : std::exchange(axis, {})) {
      if (digit.kind == Digit::Kind::reg) digit.stride = std::exchange(registers, registers * digit.extent);
      Digit* last = axis.empty() ? nullptr : &axis.back();
      if (last != nullptr && last->kind == digit.kind && last->stride * last->extent == digit.stride) {
        last->extent *= digit.extent;
      } else {
        axis.push_back(digit);
      }
    }
  });
  return layout;
}

/// The layout for a map that walks over a box of a fragment, in any order of its axes.
std::optional<RegisterLayout> sliced(const Map& map, const RegisterLayout& held, const Expr& access) {
  RegisterLayout layout;
  std::vector<int> axes;
  std::vector<int> walked;
  bool is_reordered = false;
  for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
    std::optional<std::vector<Digit>> digits;
    for (int along = 0; along < std::ssize(access->args) && !digits; ++along) {
      const auto start = constant_difference(access->args[along], map.axes[axis]);
      if (contains(walked, along)) continue;
      if (!start) {
        digits = reordered(held.axes[along], access->args[along], map.axes[axis], map.shape[axis]);
        if (digits) walked.push_back(along), is_reordered = true;
        continue;
      }
      const bool is_whole = *start == 0 && is_constant(access->buffer->shape[along], map.shape[axis]);
      digits = is_whole ? held.axes[along] : window(held.axes[along], *start, map.shape[axis]);
      walked.push_back(along);
    }
    if (!digits && map.shape[axis] > 1) return std::nullopt;
    layout.axes.push_back(digits.value_or(std::vector<Digit>()));
    axes.push_back(static_cast<int>(axis));
  }
  layout = (is_reordered ? in_reading_order(layout) : layout).select(axes);
  // A thread must write whole bytes.
  const int byte = map.dst->space == Space::fragment ? 1 : 8 / std::gcd(8, map.dst->type.bits());
  const std::vector<int> covered = layout.shape();
  if (layout.run() % byte != 0 ||
      !std::equal(covered.begin(), covered.end(), map.shape.begin(), std::greater_equal()) ||
      !holds(held, access, map, layout)) {
    return std::nullopt;
  }
  return layout;
}

/// A reduction as the map that reads its source and writes its destination.
Map as_map(const Reduce& reduce) {
  Map map{.shape = tile_shape(reduce.src), .dst = reduce.dst};
  map.indices = map.axes = make_axes(map.shape);
  map.indices[reduce.axis] = map.axes[reduce.axis] / reduce.run;
  if (reduce.dst.rank() < reduce.src.rank()) map.indices.erase(map.indices.begin() + reduce.axis);
  map.value = load(reduce.src, map.axes);
  return map;
}

/// Threads cannot share the bytes that they write.
void check_whole_bytes(const Map& map, Location where) {
  const int byte = 8 / std::gcd(8, map.dst->type.bits());
  if (byte == 1 || map.dst->space == Space::fragment) return;
  const Expr& column = map.axes.back();
  if (!is_run(map, map.indices) || map.shape.back() % byte != 0 ||
      (map.condition.defined() && uses(map.condition, column)) ||
      known_divisor(substitute(map.indices.back(), {{column.get(), 0}})) % byte != 0) {
    refuse(where,
           "{} is {}, so Parallel must write whole bytes of it: runs of a multiple of {} along the last axis "
           "of both",
           map.dst->name, map.dst->type.name(), byte);
  }
}

class Inference {
 public:
  explicit Inference(Kernel& kernel) : kernel_(kernel), known_(kernel.register_layouts) {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (const auto* map = stmt.as<Map>()) add(*map, stmt.where);
      if (const auto* reduce = stmt.as<Reduce>()) add(as_map(*reduce), stmt.where);
    });
    do {
      while (spread()) {
      }
    } while (seed());
    for (const Site& site : sites_) {
      for (const Expr& access : site.accesses) {
        if (known_.contains(access->buffer.get())) continue;
        const std::vector<int> shape = tile_shape(access->buffer);
        known_[access->buffer.get()] =
            fresh_layout(shape, std::gcd(shape.back(), 8), access->buffer, site.where);
      }
    }
  }

  /// The layouts of the maps and reductions that touch fragments, in the order of the program.
  const RegisterLayout& next_layout() { return *sites_[next_++].map.layout; }

 private:
  struct Site {
    Map map;
    std::vector<Expr> accesses;
    Location where;
    /// How many of the accesses had a layout when it last tried to take one from them.
    std::ptrdiff_t tried = 0;
  };

  void add(const Map& map, Location where) {
    check_whole_bytes(map, where);
    if (auto found = fragment_accesses(map); !found.empty()) sites_.push_back({map, std::move(found), where});
  }

  bool spread() {
    bool changed = false;
    const auto is_known = [&](const Expr& access) { return known_.contains(access->buffer.get()); };
    for (Site& site : sites_) {
      const auto count = std::count_if(site.accesses.begin(), site.accesses.end(), is_known);
      const bool has_news = std::exchange(site.tried, count) != count;
      for (const Expr& access : site.accesses) {
        if (is_known(access) && !site.map.layout && has_news) {
          site.map.layout = sliced(site.map, known_.at(access->buffer.get()), access);
          changed |= site.map.layout.has_value();
        } else if (!is_known(access) && site.map.layout) {
          if (auto layout = projected(site.map, *site.map.layout, access)) {
            known_.emplace(access->buffer.get(), std::move(*layout));
            changed = true;
          }
        }
      }
    }
    return changed;
  }

  RegisterLayout fresh_layout(const std::vector<int>& shape, int run, const Buffer& fragment,
                              Location where) const {
    RegisterLayout layout = coalesced_layout(shape, run, kernel_.threads);
    if (const int registers = layout.num_registers(); registers > kMostRegisters) {
      refuse(where,
             "shape {} gives each thread {} elements of {}, and the limit is {}: use a tile of up to {} "
             "elements, and a loop",
             shape, registers, fragment->name, kMostRegisters, 128 * kernel_.threads);
    }
    return layout;
  }

  bool seed() {
    const auto rank = [](const Site& site) {
      return std::pair(product(site.map.shape), memory_run(site.map));
    };
    Site* largest = nullptr;
    for (Site& site : sites_) {
      if (!site.map.layout && (largest == nullptr || rank(site) > rank(*largest))) largest = &site;
    }
    if (largest == nullptr) return false;
    largest->map.layout = fresh_layout(largest->map.shape, memory_run(largest->map),
                                       largest->accesses.front()->buffer, largest->where);
    return true;
  }

  const Kernel& kernel_;
  std::unordered_map<const BufferNode*, RegisterLayout>& known_;
  std::vector<Site> sites_;
  std::size_t next_ = 0;
};

}  // namespace

Kernel infer_layouts(Kernel kernel) {
  Inference inference(kernel);
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    if (auto* map = stmt.as<Map>(); map != nullptr && !fragment_accesses(*map).empty()) {
      map->layout = inference.next_layout();
    }
    if (stmt.as<Reduce>() != nullptr) inference.next_layout();
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
