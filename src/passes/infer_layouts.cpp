// Layouts spread from the fragments of matrix instructions to everything that shares a map with them. Where
// none reaches, the largest map gets a layout that suits memory, and spreading goes on from there.
#include <numeric>

#include "ir/diagnostic.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Reductions need the elements of a row in one such group of threads.
constexpr int kWarp = 32;
/// Code is unrolled over registers. Far beyond what a thread has, it would take minutes to assemble.
constexpr int kMostRegisters = 1024;

std::vector<Expr> fragment_accesses(const Map& map) {
  std::vector<Expr> found;
  for (const Expr& expr : {load(map.dst, map.indices), map.value}) {
    visit(expr, [&](const Expr& node) {
      if (node->op == Op::load && node->buffer->space == Space::fragment) found.push_back(node);
    });
  }
  return found;
}

/// Runs along the last axis, then lanes; the remaining threads take rows, or else hold copies.
RegisterLayout coalesced_layout(const std::vector<int>& shape, int run, int threads) {
  RegisterLayout layout;
  layout.axes.resize(shape.size());
  layout.axes.back().push_back(register_digit(run, 1));
  int threads_used = 1;
  int registers = run;
  for (auto axis = shape.size(); axis-- > 0;) {
    const bool is_last = axis + 1 == shape.size();
    const int extent = is_last ? shape[axis] / run : shape[axis];
    const int spread = std::gcd(extent, is_last ? kWarp : threads / threads_used);
    if (spread > 1) layout.axes[axis].push_back(thread_digit(spread, threads_used));
    if (extent > spread) layout.axes[axis].push_back(register_digit(extent / spread, registers));
    threads_used *= spread;
    registers *= extent / spread;
  }
  std::erase_if(layout.axes.back(), [](const Digit& digit) { return digit.extent == 1; });
  return layout;
}

/// The layout that serves an access each of whose indices is an axis of the map, or an axis over a constant.
std::optional<RegisterLayout> projected(const Map& map, RegisterLayout layout, const Expr& access) {
  std::vector<int> kept;
  for (const Expr& index : access->args) {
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
  if (layout.shape() != tile_shape(access->buffer)) return std::nullopt;
  return layout;
}

/// The layout for a map that walks over a box of a fragment, if every thread holds a like part of that box.
std::optional<RegisterLayout> sliced(const Map& map, RegisterLayout layout, const Expr& access) {
  if (access->args.size() != map.axes.size()) return std::nullopt;
  std::vector<int> axes;
  for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
    const Expr& index = access->args[axis];
    const bool is_shifted =
        index->op == Op::add && as_constant(index->args[0]) && same(index->args[1], map.axes[axis]);
    auto halves = split_digits(layout.axes[axis], map.shape[axis]);
    const auto is_thread = [](const Digit& digit) { return digit.kind == Digit::Kind::thread; };
    if (!(is_shifted || same(index, map.axes[axis])) || !halves ||
        std::any_of(halves->second.begin(), halves->second.end(), is_thread)) {
      return std::nullopt;
    }
    layout.axes[axis] = std::move(halves->first);
    axes.push_back(static_cast<int>(axis));
  }
  return layout.select(axes);
}

/// A reduction as the map that reads its source and writes its destination.
Map as_map(const Reduce& reduce) {
  Map map{.shape = tile_shape(reduce.src), .dst = reduce.dst};
  for (int axis = 0; axis < reduce.src.rank(); ++axis) {
    map.axes.push_back(variable("axis"));
    if (axis != reduce.axis) {
      map.indices.push_back(map.axes.back());
    } else if (reduce.dst.rank() == reduce.src.rank()) {
      map.indices.push_back(map.axes.back() / reduce.run);
    }
  }
  map.value = load(reduce.src, map.axes);
  return map;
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
      for (const Expr& access : site.accesses) check(site, access);
    }
  }

  /// The layouts of the maps and reductions that touch fragments, in the order of the program.
  const RegisterLayout& next_layout() { return *sites_[next_++].map.layout; }

 private:
  struct Site {
    Map map;
    std::vector<Expr> accesses;
    Location where;
  };

  void add(const Map& map, Location where) {
    if (auto found = fragment_accesses(map); !found.empty()) sites_.push_back({map, std::move(found), where});
  }

  bool spread() {
    bool changed = false;
    for (Site& site : sites_) {
      for (const Expr& access : site.accesses) {
        const auto known = known_.find(access->buffer.get());
        if (known != known_.end() && !site.map.layout) {
          site.map.layout = sliced(site.map, known->second, access);
          changed |= site.map.layout.has_value();
        } else if (known == known_.end() && site.map.layout) {
          if (auto layout = projected(site.map, *site.map.layout, access)) {
            known_.emplace(access->buffer.get(), std::move(*layout));
            changed = true;
          }
        }
      }
    }
    return changed;
  }

  bool seed() {
    const auto rank = [](const Site& site) {
      const auto& shape = site.map.shape;
      return std::pair(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()), memory_run(site.map));
    };
    Site* largest = nullptr;
    for (Site& site : sites_) {
      if (!site.map.layout && (largest == nullptr || rank(site) > rank(*largest))) largest = &site;
    }
    if (largest == nullptr) return false;
    largest->map.layout = coalesced_layout(largest->map.shape, memory_run(largest->map), kernel_.threads);
    if (const int registers = largest->map.layout->num_registers(); registers > kMostRegisters) {
      refuse(
          largest->where,
          "shape {} gives each thread {} elements of {}, and the limit is {}: use a smaller tile, or sizes "
          "with more factors of two",
          largest->map.shape, registers, largest->accesses.front()->buffer->name, kMostRegisters);
    }
    return true;
  }

  /// Each thread must hold the element that it needs, and all threads in the same register.
  void check(const Site& site, const Expr& access) const {
    const Map& map = site.map;
    const auto known = known_.find(access->buffer.get());
    bool held = known != known_.end();
    if (held && known->second == *map.layout && is_pointwise(map, access->buffer, access->args)) return;
    for (const Expr& index : access->args) {
      visit(index, [&](const Expr& node) {
        const auto is_node = [&](const Expr& axis) { return same(axis, node); };
        const bool is_foreign =
            node->op == Op::variable && std::none_of(map.axes.begin(), map.axes.end(), is_node);
        held = held && !is_foreign && node->op != Op::load && !is_real(node.dtype());
      });
    }
    Bindings point;
    std::vector<int> wanted(access->args.size());
    for (int reg = 0; held && reg < map.layout->num_registers(); ++reg) {
      int source = 0;
      for (int thread = 0; held && thread < kernel_.threads; ++thread) {
        const std::vector<int> coordinates = map.layout->coordinates(thread, reg);
        for (std::size_t axis = 0; axis < map.axes.size(); ++axis)
          point[map.axes[axis].get()] = coordinates[axis];
        for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
          wanted[axis] = static_cast<int>(evaluate(access->args[axis], point));
        }
        if (thread == 0) source = known->second.register_of(wanted);
        held = known->second.coordinates(thread, source) == wanted &&
               *std::min_element(wanted.begin(), wanted.end()) >= 0;
      }
    }
    if (!held) {
      refuse(site.where,
             "the elements of {} that are needed here lie in other threads: copy it through a shared tile",
             access->buffer->name);
    }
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
