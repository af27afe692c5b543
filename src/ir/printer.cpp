#include "ir/printer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "ir/instruction.hpp"

namespace microtile::ir {
namespace {

constexpr std::size_t kLongestName = 48;

template <class Enum, std::size_t N>
std::string_view word(const std::array<std::string_view, N>& words, Enum value) {
  return words[static_cast<std::size_t>(value)];
}

constexpr std::array<std::string_view, 3> kSpaces = {"global", "shared", "fragment"};
constexpr std::array<std::string_view, 3> kRoles = {"load", "stage", "compute"};
constexpr std::array<std::string_view, 3> kUpdates = {"=", "atomic_add=", "atomic_max="};
constexpr std::array<std::string_view, 4> kReductions = {"sum", "max", "min", "absmax"};
constexpr std::array<std::string_view, 5> kSignals = {"acquire", "commit", "wait", "release",
                                                      "release_previous"};

class Printer {
 public:
  std::string print(const Kernel& kernel) {
    line("kernel {}:", kernel.name);
    ++depth_;
    for (const Buffer& array : kernel.arrays) line("{}", declaration(array));
    for (const Buffer& tile : tiles_of(kernel)) {
      const auto layout = kernel.register_layouts.find(tile.get());
      line("{}{}", declaration(tile),
           layout == kernel.register_layouts.end() ? "" : " " + to_string(layout->second));
    }
    for (std::size_t index = 0; index < kernel.channels.size(); ++index) {
      const Channel& channel = kernel.channels[index];
      line("channel {}: {}; {} stages", index, list(channel.tiles), kernel.rings[channel.ring].stages);
    }
    line("for {} in grid({}), {} in splits({}):", list(kernel.block_indices), list(kernel.grid),
         text(kernel.split_index), kernel.splits);
    print(kernel.body);
    return std::move(text_);
  }

  std::string print(const Expr& expr) { return text(expr); }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  template <class Item>
  std::string list(const std::vector<Item>& items) {
    std::string joined;
    for (const Item& item : items) joined += (joined.empty() ? "" : ", ") + text(item);
    return joined;
  }

  std::string declaration(const Buffer& buffer) {
    return fmt::format("{} {}: {}[{}]{}", word(kSpaces, buffer->space), text(buffer), buffer->type.name(),
                       list(buffer->shape), buffer->tile_layout == TileLayout::nz ? " nz" : "");
  }

  std::string text(const Buffer& buffer) { return names_.of(buffer); }

  std::string text(const Region& region) {
    if (is_whole_tile(region) && region.shape.size() == region.origin.size()) return text(region.buffer);
    std::string rest = region.axes.empty() ? "" : fmt::format(" along {}", fmt::join(region.axes, ", "));
    for (std::size_t axis = 0; axis < region.lengths.size(); ++axis) {
      if (region.lengths[axis].defined())
        rest += fmt::format(", axis {} up to {}", axis, text(region.lengths[axis]));
    }
    return fmt::format("{}[{}; {}{}]", text(region.buffer), list(region.origin), fmt::join(region.shape, "x"),
                       rest);
  }

  /// Gives a line of its own to each long part that a statement uses twice.
  void name_common_parts(const Stmt& stmt) {
    constexpr int kLongestRepeated = 12;
    common_.clear();
    for (const Expr& expr : expressions_of(stmt)) {
      std::unordered_map<const ExprNode*, int> uses;
      visit(expr, [&](const Expr& node) {
        for (const Expr& arg : node->args) ++uses[arg.get()];
      });
      visit(expr, [&](const Expr& node) {
        if (uses[node.get()] < 2 || node->size <= kLongestRepeated || common_.contains(node.get())) return;
        const std::string name = names_.fresh("t");
        line("with {} = {}", name, text(node));
        common_[node.get()] = name;
      });
    }
  }

  std::string text(const Expr& expr, int outer = 0) {
    if (const auto found = common_.find(expr.get()); found != common_.end()) return found->second;
    switch (expr->op) {
      case Op::constant:
        return is_real(expr.dtype()) ? fmt::format("{}f", expr->real) : std::to_string(expr->integer);
      case Op::variable: return names_.of(expr);
      case Op::load: return fmt::format("{}[{}]", text(expr->buffer), list(expr->args));
      case Op::cast:
      case Op::reinterpret:
        return fmt::format("{}<{}>({})", spelling(expr->op), name(expr.dtype()), list(expr->args));
      default: break;
    }
    const int level = precedence(expr->op);
    if (level == 0) return fmt::format("{}({})", spelling(expr->op), list(expr->args));
    const std::string left = text(expr->args[0], level);
    const std::string infix =
        fmt::format("{} {} {}", left, spelling(expr->op), text(expr->args[1], level + 1));
    return level < outer ? "(" + infix + ")" : infix;
  }

  void print(const Block& block) {
    ++depth_;
    for (const Stmt& stmt : block) {
      name_common_parts(stmt);
      line("{}", std::visit([this](const auto& node) { return this->describe(node); }, stmt.node));
      if (const Block* body = body_of(stmt)) print(*body);
    }
    --depth_;
  }

  std::string describe(const Copy& copy) {
    const bool quantizes = copy.dst.buffer->type.is_scaled() && !copy.src.buffer->type.is_scaled();
    std::string line = fmt::format("copy {} -> {}", text(copy.src), text(copy.dst));
    if (quantizes) line += fmt::format(" by {}", name(copy.rule));
    if (copy.scale.defined()) line += ", times " + text(copy.scale);
    if (copy.column_scales) line += ", columns times " + text(*copy.column_scales);
    if (copy.relu) line += ", relu";
    if (copy.adds) line += ", adding";
    if (copy.skips_missing_layers) line += ", skipping missing layers";
    return line;
  }
  std::string describe(const Map& map) {
    return fmt::format("map {} in {}: {}[{}] {} {}{}", list(map.axes), fmt::join(map.shape, "x"),
                       text(map.dst), list(map.indices), word(kUpdates, map.update), text(map.value),
                       map.condition.defined() ? " if " + text(map.condition) : "");
  }
  std::string describe(const Reduce& reduce) {
    return fmt::format("reduce {} {} {}({}, axis {}, runs of {})", text(reduce.dst),
                       reduce.clear ? "=" : "with", word(kReductions, reduce.op), text(reduce.src),
                       reduce.axis, reduce.run);
  }
  std::string describe(const Mma& mma) {
    const auto side = [&](const Region& codes, const std::optional<Region>& scales) {
      return scales ? fmt::format("({} by {})", text(codes), text(*scales)) : text(codes);
    };
    return fmt::format("mma {} {} {} * {}^T, {}{}", text(mma.acc),
                       mma.clear ? "=" : "+=", side(mma.a, mma.a_scales), side(mma.b, mma.b_scales),
                       mma.instruction ? std::string_view(mma.instruction->name) : name(mma.precision),
                       mma.swapped ? ", swapped" : "");
  }
  std::string describe(const SumSplits& sum) {
    if (sum.parts() == 1) return "sum_splits " + text(sum.fragment);
    return fmt::format("scatter_splits {} in parts of {} along axis {}", text(sum.fragment), sum.length,
                       sum.axis);
  }
  std::string describe(const Let& let) {
    return fmt::format("let {} = {}", text(let.variable), text(let.value));
  }
  std::string describe(const For& loop) {
    return fmt::format("for {} in {}({}):", text(loop.variable),
                       loop.stages         ? "pipelined"
                       : loop.stores_apart ? "persistent"
                                           : "serial",
                       list(std::vector{loop.start, loop.stop, loop.step}));
  }
  std::string describe(const If& branch) { return fmt::format("if {}:", text(branch.condition)); }
  static std::string describe(const RoleBody& role) { return fmt::format("role {}:", name(role.role)); }
  std::string describe(const Signal& signal) {
    return fmt::format("{} channel {}{}{}", word(kSignals, signal.kind), signal.channel,
                       signal.pending > 0 ? fmt::format(", {} pending", signal.pending) : "",
                       signal.condition.defined() ? " if " + text(signal.condition) : "");
  }
  static std::string describe(const MmaWait& wait) { return fmt::format("mma_wait {}", wait.pending); }
  static std::string describe(const Barrier& barrier) {
    const char* fence = barrier.fences ? " with a fence" : "";
    return barrier.pending_stores
               ? fmt::format("barrier, {} stores pending{}", *barrier.pending_stores, fence)
               : fmt::format("barrier{}", fence);
  }

  Names names_;
  std::unordered_map<const ExprNode*, std::string> common_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string Names::fresh(const std::string& hint) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string stem = hint.substr(0, kLongestName);
  for (char& c : stem) c = is_letter(c) || (c >= '0' && c <= '9') ? c : '_';
  // A device's compiler predefines hundreds of macros, under a few prefixes.
  const bool may_be_macro = stem.starts_with("cuda") || stem.starts_with("CU") || stem.starts_with("NV");
  if (stem.empty() || !is_letter(stem[0]) || may_be_macro) stem.insert(0, "v");
  std::string name = stem;
  for (int copy = 2; !taken_.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
  return name;
}

const std::string& Names::of(const void* node, const std::string& hint) {
  std::string& name = names_[node];
  if (name.empty()) name = fresh(hint);
  return name;
}

std::string_view spelling(Op op) {
  constexpr std::array<std::string_view, 36> kSpellings = {
      "constant", "variable", "load",  "cast", "reinterpret", "select", "+",     "-",     "*",
      "/",        "%",        "min",   "max",  "<<",          ">>",     "&",     "|",     "^",
      "==",       "!=",       "<",     "<=",   "&&",          "||",     "!",     "-",     "abs",
      "exp",      "erf",      "rsqrt", "sqrt", "log",         "tanh",   "round", "floor", "within"};
  static_assert(kSpellings.size() == static_cast<std::size_t>(Op::within) + 1);
  return word(kSpellings, op);
}

int precedence(Op op) {
  switch (op) {
    case Op::mul:
    case Op::div:
    case Op::mod: return 10;
    case Op::add:
    case Op::sub: return 9;
    case Op::shift_left:
    case Op::shift_right: return 8;
    case Op::less:
    case Op::less_equal: return 7;
    case Op::equal:
    case Op::not_equal: return 6;
    case Op::bit_and: return 5;
    case Op::bit_xor: return 4;
    case Op::bit_or: return 3;
    case Op::logical_and: return 2;
    case Op::logical_or: return 1;
    default: return 0;
  }
}

std::string_view name(Role role) { return word(kRoles, role); }

std::string to_string(const Kernel& kernel) { return Printer().print(kernel); }
std::string to_string(const Expr& expr) { return Printer().print(expr); }

}  // namespace microtile::ir
