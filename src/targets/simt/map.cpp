// A thread works through its points of a map in rounds. Each round is a run of points along the last axis,
// whose memory is read and written as vectors.
#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "ir/lookup.hpp"
#include "ir/placement.hpp"
#include "ir/shuffle.hpp"
#include "targets/simt/access.hpp"

namespace microtile::simt {
namespace {

using namespace ir;

/// How many registers of loads a thread has in flight before it stores anything.
constexpr int kComputeWordsInFlight = 32;
constexpr int kStageWordsInFlight = 16;
/// With more rounds, asking whether a thread has any to do costs too much.
constexpr int kMostRoundsAsked = 8;

/// Where a round starts: in the box, and as thread zero sees it, which decides the registers of fragments.
struct Round {
  std::vector<Expr> start;
  std::vector<Expr> step;
};

/// A load that is made once for the round: of the whole run, or of an element that all its points read.
struct Fetch {
  Expr load;
  int count;
  std::string name;
  /// The indices of its first element, and which of its elements a point reads if that is not simply the
  /// next.
  std::vector<Expr> start;
  Expr shuffle;
};

class MapEmitter {
 public:
  MapEmitter(Emitter& emitter, const Map& map)
      : emitter_(emitter),
        out_(emitter.out),
        map_(map),
        run_(choose_run()),
        fragment_accesses_(fragment_accesses(map)) {
    if (map.layout) runs_ = map.layout->coarsened(static_cast<int>(map.axes.size()) - 1, run_);
    visit(map.value, [&](const Expr& node) {
      if (node->op != Op::load || node->buffer->space == Space::fragment) return;
      if (count_loads(node) > 1) return;
      const auto fetch = [&](int count, std::vector<Expr> start, Expr shuffle = {}) {
        if (!is_whole_bytes(node->buffer,
                            substituted(start, {{map.axes.back().get(), map.axes.back() * run_}}), count))
          return;
        fetches_.push_back({node, count, out_.fresh_name(out_.name(node->buffer) + "_run"), std::move(start),
                            std::move(shuffle)});
      };
      if (const auto shuffle = find_shuffle(map, node); shuffle && shuffle->period == run_) {
        fetch(run_, substituted(node->args, {{shuffle->sum.get(), map.axes.back()}}), shuffle->offset);
      } else if (is_run(map, node->args)) {
        fetch(run_, node->args);
      } else if (!varies_in_run(node)) {
        fetch(1, node->args);
      }
    });
  }

  void emit() {
    const int rounds =
        runs_ ? runs_->num_registers() : static_cast<int>(ceildiv(num_runs(), emitter_.num_threads));
    const int batch = choose_batch(rounds);
    describe();
    out_.open("");
    if (batch == 1 && !runs_) {
      out_.open(fmt::format("ROLLED for (int round = 0; round < {}; ++round)", rounds));
      in_round(out_.verbatim("round", DType::int32, 1, {0, rounds - 1.0}),
               [&](const Round& at) { whole_round(at); });
      out_.close();
    } else if (batch == 0) {
      out_.unroll("round", rounds, 1,
                  [&](const Expr& round) { in_round(round, [&](const Round& at) { whole_round(at); }); });
    } else {
      // Fragments can only be indexed by constants.
      out_.open(fmt::format("{} for (int batch_start = 0; batch_start < {}; batch_start += {})",
                            runs_ || batch == rounds ? "UNROLL" : "ROLLED", rounds, batch));
      emit_batch(out_.verbatim("batch_start", DType::int32, batch,
                               {0, static_cast<double>(round_up(rounds, batch) - batch)}),
                 batch);
      out_.close();
    }
    out_.close();
  }

  Expr has_points() const {
    if (!map_.condition.defined() || !runs_ || runs_->num_registers() > kMostRoundsAsked) return {};
    Expr any = constant(DType::boolean, 0);
    for (int round = 0; round < runs_->num_registers(); ++round) {
      Round at = {runs_->coordinates(emitter_.thread, 0), runs_->coordinates(0, Expr(round))};
      at.start.back() = at.start.back() * run_;
      at.step.back() = at.step.back() * run_;
      for (std::size_t axis = 0; axis < at.start.size(); ++axis)
        at.start[axis] = at.start[axis] + at.step[axis];
      any = any || substitute(map_.condition, point(at, 0));
    }
    return any;
  }

 private:
  bool writes_memory() const { return map_.dst->space != Space::fragment; }
  int num_runs() const {
    return std::reduce(map_.shape.begin(), map_.shape.end(), 1, std::multiplies()) / run_;
  }

  int choose_run() const {
    if (writes_memory() && (map_.update != Update::assign || !is_run(map_, map_.indices))) return 1;
    if (map_.condition.defined() && uses(map_.condition, map_.axes.back())) return 1;
    if (const auto shuffle = find_shuffle(map_, map_.value)) return shuffle->period;
    return std::gcd(map_.layout ? map_.layout->run() : 0, memory_run(map_));
  }

  /// The last axis over a multiple of the run, as in the index of a block's scale.
  bool counts_runs(const Expr& expr) const {
    return expr->op == Op::div && same(expr->args[0], map_.axes.back()) && as_constant(expr->args[1]) > 0 &&
           expr->args[1]->integer % run_ == 0;
  }

  bool varies_in_run(const Expr& expr) const {
    if (counts_runs(expr)) return false;
    return same(expr, map_.axes.back()) || std::any_of(expr->args.begin(), expr->args.end(),
                                                       [&](const Expr& arg) { return varies_in_run(arg); });
  }

  /// Whether the map only moves bytes.
  bool is_move() const {
    return fetches_.size() == 1 && fetches_[0].load.get() == map_.value.get() && fetches_[0].count == run_ &&
           !fetches_[0].shuffle.defined() && map_.update == Update::assign &&
           map_.value->buffer->signature.whole_bytes;
  }

  bool moves_async() const {
    if (!is_move() || map_.dst->space != Space::shared || emitter_.role != Role::stage ||
        map_.value->buffer->space != Space::global)
      return false;
    std::vector<Expr> start = map_.axes;
    start.back() = start.back() * run_;
    return std::min(source(fetches_[0], start).width(), destination(start).width()) >= 4;
  }

  /// Whether each run lands in consecutive bytes of registers, so that it need not be taken apart.
  bool moves_into_packed_fragment() const {
    return is_move() && !writes_memory() && is_packed(map_.dst) &&
           is_pointwise(map_, map_.dst, map_.indices) && emitter_.register_layout(map_.dst) == map_.layout &&
           (run_ == 1 || map_.layout->axes.back()[0].stride == 1) && run_ * map_.dst->type.bits() % 32 == 0;
  }

  /// How many rounds load before any of them stores, or zero if no store stands in the way of a load.
  int choose_batch(int rounds) const {
    if (!writes_memory() || fetches_.empty() || rounds == 1 || moves_async()) return 0;
    int words = 0;
    for (const Fetch& fetch : fetches_)
      words += static_cast<int>(ceildiv(std::int64_t{fetch.count} * fetch.load->buffer->type.bits(), 32));
    const int budget = emitter_.role == Role::compute ? kComputeWordsInFlight : kStageWordsInFlight;
    int batch = std::clamp(budget / words, 1, rounds);
    while (runs_ && rounds % batch != 0) --batch;
    return batch;
  }

  std::string axis_name(std::size_t axis) const {
    constexpr std::array<const char*, 3> kNames = {"column", "row", "layer"};
    return kNames[map_.axes.size() - 1 - axis];
  }

  /// Declares where a round lies, and runs `body` if this thread has such a round.
  void in_round(const Expr& round, const std::function<void(const Round&)>& body) {
    Round at;
    if (runs_) {
      at = {runs_->coordinates(emitter_.thread, 0), runs_->coordinates(0, round)};
      for (std::size_t axis = 0; axis < map_.axes.size(); ++axis) {
        const int unit = axis + 1 == map_.axes.size() ? run_ : 1;
        at.step[axis] = out_.define(axis_name(axis) + "_step", at.step[axis] * unit);
        at.start[axis] = out_.define(axis_name(axis), at.start[axis] * unit + at.step[axis]);
      }
      // Threads that hold copies of the same points must not all write them to memory.
      Expr is_taken = writes_memory() ? runs_->is_first_copy(emitter_.thread, emitter_.num_threads)
                                      : constant(DType::boolean, 1);
      const std::vector<int> padded = map_.layout->shape();
      for (std::size_t axis = 0; axis < padded.size(); ++axis) {
        if (padded[axis] > map_.shape[axis]) is_taken = is_taken && at.start[axis] < map_.shape[axis];
      }
      return where_wanted(is_taken, at, body);
    }
    Expr rest = out_.define("chunk", emitter_.thread + round * emitter_.num_threads);
    out_.open(fmt::format("if ({})", out_.text(rest < num_runs())));
    at.start.resize(map_.axes.size());
    for (const std::size_t axis : fastest_axes()) {
      const int unit = axis + 1 == map_.axes.size() ? run_ : 1;
      at.start[axis] = out_.define(axis_name(axis), rest % (map_.shape[axis] / unit) * unit);
      rest = rest / (map_.shape[axis] / unit);
    }
    where_wanted(constant(DType::boolean, 1), at, body);
    out_.close();
  }

  /// Whether the condition need guard only the stores, since the map just writes sums out. Behind a branch,
  /// each store would work out its address anew.
  bool predicates_stores() const {
    const Expr& source = map_.value->op == Op::cast ? map_.value->args[0] : map_.value;
    if (!map_.condition.defined() || map_.dst->space != Space::global || map_.update != Update::assign ||
        source->op != Op::load) {
      return false;
    }
    bool is_harmless = true;
    for (const Expr& index : map_.indices) {
      visit(index, [&](const Expr& node) {
        is_harmless &= node->op != Op::load && node->op != Op::div && node->op != Op::mod;
      });
    }
    bool is_sum = false;
    walk(emitter_.kernel.body, [&](const Stmt& stmt) {
      is_sum |= stmt.as<Mma>() != nullptr && stmt.as<Mma>()->acc.buffer == source->buffer;
    });
    return is_harmless && is_sum;
  }

  void where_wanted(Expr condition, const Round& at, const std::function<void(const Round&)>& body) {
    if (map_.condition.defined() && !predicates_stores())
      condition = condition && substitute(map_.condition, point(at, 0));
    if (is_constant(condition, 1)) return body(at);
    out_.open(fmt::format("if ({})", out_.text(condition)));
    body(at);
    out_.close();
  }

  /// Neighbouring threads go along the last axis. They go down the rows if that is how an array lies in
  /// memory, or if each takes so much of a shared row that only the swizzle can keep them in different banks.
  std::vector<std::size_t> fastest_axes() const {
    std::vector<std::size_t> axes(map_.axes.size());
    std::iota(axes.rbegin(), axes.rend(), 0);
    const auto prefers_rows = [&](const Fetch& fetch) {
      const Buffer& array = fetch.load->buffer;
      return fetch.shuffle.defined() ||
             (fetch.count > 1 && array.rank() > 1 && array->signature.unit_axis == array.rank() - 2);
    };
    if (axes.size() > 1 && std::any_of(fetches_.begin(), fetches_.end(), prefers_rows))
      std::swap(axes[0], axes[1]);
    return axes;
  }

  Substitution axes_at(std::vector<Expr> point, const Expr& offset = 0) const {
    point.back() = point.back() + offset;
    Substitution values;
    for (std::size_t axis = 0; axis < point.size(); ++axis) values[map_.axes[axis].get()] = point[axis];
    return values;
  }

  static std::vector<Expr> substituted(std::vector<Expr> indices, const Substitution& values) {
    for (Expr& index : indices) index = substitute(index, values);
    return indices;
  }

  std::string register_index(const Buffer& fragment, const std::vector<Expr>& indices, const Round& at,
                             const Expr& e) const {
    return out_.text(
        emitter_.register_layout(fragment).register_of(substituted(indices, axes_at(at.step, e))));
  }

  /// What stands for the axes and the fragments at point `e` of a round.
  Substitution point(const Round& at, const Expr& e) const {
    Substitution values = axes_at(at.start, e);
    for (const Expr& access : fragment_accesses_) {
      const std::string index = register_index(access->buffer, access->args, at, e);
      values[access.get()] =
          out_.verbatim(fmt::format("{}[{}]", out_.name(access->buffer), index), access.dtype());
    }
    return values;
  }

  Access source(const Fetch& fetch, const std::vector<Expr>& start) const {
    return {emitter_, fetch.load->buffer, substituted(fetch.start, axes_at(start)), fetch.count};
  }

  Access destination(const std::vector<Expr>& start) const {
    return {emitter_, map_.dst, substituted(map_.indices, axes_at(start)), run_};
  }

  void whole_round(const Round& at) {
    if (moves_async()) {
      return source(fetches_[0], at.start).copy_async(destination(at.start));
    }
    if (moves_into_packed_fragment()) {
      const Expr first = map_.layout->register_of(at.step);
      return source(fetches_[0], at.start).load(out_.name(map_.dst), first * map_.dst->type.bits() / 8);
    }
    for (const Fetch& fetch : fetches_) {
      const Access from = source(fetch, at.start);
      out_.line("{} {};", from.run_type(), fetch.name);
      from.load(fetch.name);
    }
    compute(at, "");
  }

  void emit_batch(const Expr& first, int batch) {
    for (const Fetch& fetch : fetches_) {
      out_.line("mt::Run<{}, {}> {}[{}];", c_type(fetch.load.dtype()), fetch.count, fetch.name, batch);
    }
    const auto for_each_round = [&](const std::function<void(const Round&, const std::string&)>& body) {
      out_.open(fmt::format("UNROLL for (int n = 0; n < {}; ++n)", batch));
      in_round(first + out_.verbatim("n", DType::int32, 1, {0, batch - 1.0}),
               [&](const Round& at) { body(at, "[n]"); });
      out_.close();
    };
    for_each_round([&](const Round& at, const std::string& which) {
      for (const Fetch& fetch : fetches_) source(fetch, at.start).load(fetch.name + which);
    });
    for_each_round([&](const Round& at, const std::string& which) { compute(at, which); });
  }

  /// Reports how the map reaches memory, unless it stays within registers.
  void describe() {
    const std::vector<Expr> start =
        substituted(map_.axes, {{map_.axes.back().get(), map_.axes.back() * run_}});
    std::vector<std::string> sources;
    int loaded = 0;
    visit(map_.value, [&](const Expr& node) {
      if (node->op != Op::load) return;
      if (!contains(sources, node->buffer->name)) sources.push_back(node->buffer->name);
      if (node->buffer->space != Space::fragment)
        loaded = std::max(loaded, static_cast<int>(ceildiv(node->buffer->type.bits(), 8)));
    });
    for (const Fetch& fetch : fetches_) loaded = std::max(loaded, source(fetch, start).width());
    std::vector<std::string> steps;
    if (loaded > 0) steps.push_back(fmt::format("{}-byte {}", loaded, moves_async() ? "cp.async" : "loads"));
    if (writes_memory() && !moves_async())
      steps.push_back(fmt::format("{}-byte {}", destination(start).width(),
                                  map_.update == Update::assign ? "stores" : "atomics"));
    if (steps.empty()) return;
    emitter_.describe(fmt::format("{} -> {}: {}, by the {} threads",
                                  sources.empty() ? "values" : fmt::format("{}", fmt::join(sources, ", ")),
                                  map_.dst->name, fmt::join(steps, " and "),
                                  emitter_.role == Role::stage ? "staging" : "computing"));
  }

  /// `expr`, a part of the map's value, at point `e` of a round.
  std::string value_at(const Expr& expr, const Round& at, const Expr& e, const std::string& which) {
    Substitution values = point(at, e);
    for (const Fetch& fetch : fetches_) {
      const Buffer& buffer = fetch.load->buffer;
      Expr element = fetch.count > 1 ? e : 0;
      if (fetch.shuffle.defined()) element = substitute(fetch.shuffle, {{map_.axes.back().get(), e}});
      Expr value =
          out_.verbatim(fmt::format("{}{}[{}]", fetch.name, which, out_.text(element)), fetch.load.dtype());
      if (!buffer->signature.whole_bytes) {
        // The last byte of a row holds bits that belong to no element.
        const Expr index = substitute(fetch.load->args.back(), values);
        value = if_then_else(index < buffer->shape.back(), value,
                             reinterpret(value.dtype(), constant(DType::uint8, 0)));
      }
      values[fetch.load.get()] = value;
    }
    return out_.text(out_.share(substitute(expr, std::move(values))));
  }

  void compute(const Round& at, const std::string& which) {
    if (!writes_memory()) return compute_into_fragment(at, which);
    const Access to(emitter_, map_.dst, substituted(map_.indices, point(at, 0)), run_);
    if (map_.update != Update::assign) {
      to.update_atomically(map_.update, value_at(map_.value, at, 0, which));
    } else if (is_move()) {
      to.store(fetches_[0].name + which);

    } else {
      out_.line("{} results;", to.run_type());
      compute_results(at, which);
      to.store("results", predicates_stores() ? substitute(map_.condition, point(at, 0)) : Expr());
    }
  }

  /// The codes of the map's Lookup, if whole selectors of them share a factor.
  const Fetch* looked_up_codes() const {
    const auto lookup = find_lookup(map_.value);
    if (!emitter_.permutes_bytes || !lookup || run_ % 4 != 0 || varies_in_run(lookup->factor)) return nullptr;
    const auto codes = std::find_if(fetches_.begin(), fetches_.end(), [&](const Fetch& fetch) {
      return fetch.load.get() == lookup->codes.get() && fetch.count == run_ && !fetch.shuffle.defined() &&
             fetch.load->buffer->signature.whole_bytes;
    });
    return codes != fetches_.end() ? &*codes : nullptr;
  }

  void look_up_results(const Round& at, const std::string& which) {
    const Lookup lookup = *find_lookup(map_.value);
    const std::string type = fmt::format("mt::Run<{}, 8>", c_type(map_.value.dtype()));
    if (map_.products) {
      const Expr byte = cast(DType::int32, reinterpret(DType::uint8, lookup.scale));
      out_.line("const int scale_byte = {};", value_at(byte, at, 0, which));
      out_.line("{} magnitudes;", type);
      Access(emitter_, map_.products, {out_.verbatim("scale_byte"), 0}, 8).load("magnitudes");
      emitter_.describe(fmt::format("{}: looked up in a table of products", map_.dst->name));
    } else {
      out_.line("const {} magnitudes = mt::scale_magnitudes<{}>({});", type, c_type(map_.value.dtype()),
                value_at(lookup.factor, at, 0, which));
    }
    out_.line("mt::look_up(results, {}{}, magnitudes);", looked_up_codes()->name, which);
  }

  /// A shuffle of 16-bit numbers takes one instruction for each word.
  bool pair_up_results(const std::string& which) {
    if (!emitter_.permutes_bytes || fetches_.size() != 1 || fetches_[0].load.get() != map_.value.get() ||
        !fetches_[0].shuffle.defined() || map_.dst->type.bits() != 16 || run_ % 2 != 0) {
      return false;
    }
    const auto source_of = [&](const Expr& e) {
      return out_.text(substitute(fetches_[0].shuffle, {{map_.axes.back().get(), e}}));
    };
    out_.unroll("e", run_, 2, [&](const Expr& e) {
      out_.line("results.words[{}] = mt::pair_of({}{}, {},", out_.text(e / 2), fetches_[0].name, which,
                source_of(e));
      out_.line("    {});", source_of(e + 1));
    });
    return true;
  }

  void compute_results(const Round& at, const std::string& which) {
    if (looked_up_codes() != nullptr) return look_up_results(at, which);
    if (pair_up_results(which)) return;
    const DType dtype = map_.value.dtype();
    const bool in_pairs =
        map_.value->op == Op::cast && is_real(dtype) && dtype != DType::float32 && run_ % 2 == 0;
    out_.unroll("e", run_, in_pairs ? 2 : 1, [&](const Expr& e) {
      if (in_pairs) {
        const std::string low = value_at(map_.value->args[0], at, e, which);
        out_.line("results.set_pair({}, {}, {});", out_.text(e), low,
                  value_at(map_.value->args[0], at, e + 1, which));
      } else {
        out_.line("results.set({}, {});", out_.text(e), value_at(map_.value, at, e, which));
      }
    });
  }

  void compute_into_fragment(const Round& at, const std::string& which) {
    const bool looks_up = looked_up_codes() != nullptr;
    if (looks_up) {
      out_.line("mt::Run<{}, {}> results;", c_type(map_.value.dtype()), run_);
      look_up_results(at, which);
    }
    out_.unroll("e", run_, 1, [&](const Expr& e) {
      const std::string value =
          looks_up ? fmt::format("results[{}]", out_.text(e)) : value_at(map_.value, at, e, which);
      const std::string index = register_index(map_.dst, map_.indices, at, e);
      if (is_packed(map_.dst)) {
        out_.line("{}.set({}, {});", out_.name(map_.dst), index, value);
      } else {
        out_.line("{}[{}] = {};", out_.name(map_.dst), index, value);
      }
    });
  }

  Emitter& emitter_;
  Source& out_;
  const Map& map_;
  int run_;
  /// Held, since their addresses are keys.
  std::vector<Expr> fragment_accesses_;
  /// The layout of whole runs, if the map has a layout.
  std::optional<RegisterLayout> runs_;
  std::vector<Fetch> fetches_;
};

}  // namespace

void emit_map(Emitter& emitter, const Map& map) { MapEmitter(emitter, map).emit(); }

Expr has_points(Emitter& emitter, const Map& map) { return MapEmitter(emitter, map).has_points(); }

}  // namespace microtile::simt
