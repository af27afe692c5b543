#include "export/statements.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <utility>

#include "export/values.hpp"

namespace microtile::exported {
namespace {

using ir::Expr;
using ir::Stmt;

bool same_line(ir::Location a, ir::Location b) {
  return a.line == b.line && std::string_view(a.file) == b.file;
}

bool mentions(std::span<const Stmt> statements, const Expr& variable) {
  bool found = false;
  for (const Stmt& stmt : statements) {
    for (const Expr& expr : ir::expressions_of(stmt)) found = found || ir::uses(expr, variable);
    if (const ir::Block* body = ir::body_of(stmt)) found = found || mentions(*body, variable);
  }
  return found;
}

/// Whether a statement can stand inside the Parallels that have `axes`.
bool is_inside(const Stmt& stmt, std::span<const Expr> axes) {
  if (const auto* map = stmt.as<ir::Map>()) {
    return map->axes.size() >= axes.size() &&
           std::equal(axes.begin(), axes.end(), map->axes.begin(),
                      [](const Expr& a, const Expr& b) { return a.get() == b.get(); });
  }
  const auto* loop = stmt.as<ir::For>();
  return loop != nullptr && !loop->stages && !loop->body.empty() &&
         std::all_of(loop->body.begin(), loop->body.end(),
                     [&](const Stmt& inner) { return is_inside(inner, axes); });
}

bool is_fill(const ir::Map& map) {
  return map.update == ir::Update::assign && !map.condition.defined() && map.value->op == ir::Op::constant &&
         map.dst->space != ir::Space::global && map.shape == ir::tile_shape(map.dst) &&
         ir::is_pointwise(map, map.dst, map.indices);
}

class Printer {
 public:
  Printer(const ir::Kernel& kernel, Identifiers identifiers)
      : kernel_(kernel), identifiers_(std::move(identifiers)), locate_(identifiers_.fresh("line")) {}

  std::vector<std::string> print(const std::vector<std::string>& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (kernel_.arguments[i]) values_.declare(kernel_.arguments[i], arguments[i]);
    }
    print_locator();
    print_grid();
    declare_tiles();
    print(kernel_.body, 0);
    return std::move(lines_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    lines_.push_back(std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...));
  }

  template <class Body>
  void nested(const Body& body) {
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  void begin_statement(const std::vector<Expr>& roots) {
    for (const std::string& declaration : values_.begin_statement(roots, identifiers_))
      line("{}", declaration);
  }

  std::string declare(const Expr& variable) {
    std::string name = identifiers_.fresh(variable->name);
    values_.declare(variable, name);
    return name;
  }

  std::string locate(ir::Location where) {
    latest_ = where;
    if (std::string_view(where.file) == kernel_.where.file) return fmt::format("{}({})", locate_, where.line);
    return fmt::format("{}({}, {})", locate_, where.line, string_literal(where.file));
  }

  void print_locator() {
    const std::string latest = identifiers_.fresh("latest");
    line("// Messages name the lines of the original program.");
    line("T::Location {} = T::Location::here();", latest);
    line("const T::Locator {}([&] {{ return {}; }});", identifiers_.fresh("locator"), latest);
    const std::string number = identifiers_.fresh("number");
    const std::string file = identifiers_.fresh("file");
    line("const auto {} = [&](int {}, const char* {} = {}) {{", locate_, number, file,
         string_literal(kernel_.where.file));
    nested([&] { line("return {} = {{{}, {}}};", latest, file, number); });
    lines_.back() += ';';
    lines_.emplace_back();
  }

  void print_grid() {
    const std::string block = identifiers_.fresh("block");
    values_.declare(kernel_.num_cores, "T::num_cores()");
    values_.declare(kernel_.split_index, block + ".split()");
    for (std::size_t axis = 0; axis < kernel_.grid.size(); ++axis)
      values_.declare(kernel_.block_indices[axis], fmt::format("{}[{}]", block, axis));
    std::vector<std::string> options;
    if (kernel_.threads != 0) options.push_back(fmt::format(".threads = {}", kernel_.threads));
    if (kernel_.splits != 1) options.push_back(fmt::format(".splits = {}", kernel_.splits));
    begin_statement(kernel_.grid);
    line("const T::Kernel {}({{{}}}, {{{}}}, {});", block, values_.list(kernel_.grid),
         fmt::join(options, ", "), locate(kernel_.where));
  }

  /// A scaled tile that is used only through its parts becomes two plain tiles.
  void declare_tiles() {
    std::vector<ir::Buffer> scaled;
    ir::walk(kernel_.body, [&](const Stmt& stmt) {
      if (const auto* copy = stmt.as<ir::Copy>())
        scaled.insert(scaled.end(), {copy->src.buffer, copy->dst.buffer});
      if (const auto* mma = stmt.as<ir::Mma>()) scaled.insert(scaled.end(), {mma->a.buffer, mma->b.buffer});
    });
    for (const ir::Buffer& part : ir::tiles_of(kernel_)) {
      if (values_.knows(part)) continue;
      const auto whole = std::find_if(scaled.begin(), scaled.end(), [&](const ir::Buffer& tile) {
        return tile->data == part || tile->scales == part;
      });
      declare_tile(whole == scaled.end() ? part : *whole);
    }
  }

  void declare_tile(const ir::Buffer& tile) {
    const std::string name = identifiers_.fresh(tile->name);
    values_.declare(tile, name);
    const Type type = tile->type;
    std::string rest = string_literal(tile->name);
    const bool is_shared = tile->space == ir::Space::shared;
    if (is_shared) rest += tile->tile_layout == ir::TileLayout::nz ? ", T::TileLayout::nz" : ", {}";
    line("const T::Buffer {} = T::alloc_{}({{{}}}, {}, {}, {});", name, is_shared ? "shared" : "fragment",
         fmt::join(ir::tile_shape(tile), ", "),
         type.is_scaled() ? fmt::format("mt::parse_format({})", string_literal(type.name()))
                          : literal(type.dtype()),
         rest, locate(tile->where.file != nullptr ? tile->where : kernel_.where));
  }

  /// `open` axes belong to the Parallels around the statements.
  void print(std::span<const Stmt> statements, std::size_t open) {
    while (!statements.empty()) {
      const Stmt& stmt = statements.front();
      std::size_t count = 1;
      if (const auto* map = stmt.as<ir::Map>(); map != nullptr && map->axes.size() > open) {
        count = print_parallel(statements, *map, open);
      } else {
        std::visit([&](const auto& node) { this->print(node, stmt, open); }, stmt.node);
      }
      statements = statements.subspan(count);
    }
  }

  /// Prints the next Parallel around `map`, the first statement, with those that share it. Returns their
  /// count.
  std::size_t print_parallel(std::span<const Stmt> statements, const ir::Map& map, std::size_t open) {
    // The last axis of each Parallel has this name.
    std::size_t end = open + 1;
    while (end < map.axes.size() && map.axes[end - 1]->name != "column") ++end;
    const auto axes = std::span(map.axes).first(end);
    std::size_t count = 1;
    while (count < statements.size() && is_inside(statements[count], axes)) ++count;
    statements = statements.first(count);
    if (open == 0 && count == 1 && is_fill(map)) {
      line("T::fill({}, {}, {});", values_.text(map.dst), literal(map.value), locate(statements[0].where));
      return count;
    }

    // Its names are free again after it.
    const Identifiers outer = identifiers_;
    std::vector<std::string> names;
    bool is_used = false;
    for (const Expr& axis : axes.subspan(open)) {
      names.push_back(declare(axis));
      is_used = is_used || mentions(statements, axis);
    }
    line("for ({}const auto& [{}] : T::Parallel({{{}}}, {})) {{", is_used ? "" : "[[maybe_unused]] ",
         fmt::join(names, ", "), fmt::join(map.shape.begin() + open, map.shape.begin() + end, ", "),
         locate(statements[0].where));
    nested([&] { print(statements, end); });
    identifiers_ = outer;
    return count;
  }

  void print(const ir::Map& map, const Stmt& stmt, std::size_t /*open*/) {
    begin_statement(ir::expressions_of(stmt));
    const auto store = [&] {
      const std::string element = values_.element(map.dst, map.indices);
      if (map.update == ir::Update::assign) return line("{} = {};", element, values_.text(map.value));
      line("T::atomic_{}({}, {});", map.update == ir::Update::atomic_add ? "add" : "max", element,
           values_.text(map.value));
    };
    if (map.condition.defined()) return print_if(map.condition, stmt.where, store);
    if (!same_line(stmt.where, latest_)) line("{};", locate(stmt.where));
    store();
  }

  template <class Body>
  void print_if(const Expr& condition, ir::Location where, const Body& body) {
    line("if (const T::If {}{{{}, {}}}) {{", identifiers_.fresh("scope"), values_.text(condition),
         locate(where));
    nested(body);
  }

  void print(const ir::If& branch, const Stmt& stmt, std::size_t open) {
    begin_statement({branch.condition});
    print_if(branch.condition, stmt.where, [&] { print(branch.body, open); });
  }

  void print(const ir::For& loop, const Stmt& stmt, std::size_t open) {
    begin_statement({loop.start, loop.stop, loop.step});
    const std::string bounds = values_.list({loop.start, loop.stop});
    const std::string range = loop.stages
                                  ? fmt::format("Pipelined({}, {{.num_stages = {}}}", bounds, *loop.stages)
                                  : fmt::format("{}({}, {}", loop.stores_apart ? "Persistent" : "Serial",
                                                bounds, values_.text(loop.step));
    line("for ({}const T::Expr& {} : T::{}, {})) {{",
         mentions(loop.body, loop.variable) ? "" : "[[maybe_unused]] ", declare(loop.variable), range,
         locate(stmt.where));
    nested([&] { print(loop.body, open); });
  }

  void print(const ir::Let& let, const Stmt& stmt, std::size_t /*open*/) {
    if (ir::contains(returned_, let.variable.get())) return;
    begin_statement({let.value});
    line("const T::Expr {} = T::let({}, {}, {});", declare(let.variable), string_literal(let.variable->name),
         values_.text(let.value), locate(stmt.where));
  }

  void print(const ir::Copy& copy, const Stmt& stmt, std::size_t /*open*/) {
    begin_statement(ir::expressions_of(stmt));
    const std::string src = values_.text(copy.src);
    const std::string dst = values_.text(copy.dst);
    const std::string where = locate(stmt.where);
    const bool from_scaled = copy.src.buffer->type.is_scaled();
    const bool to_scaled = copy.dst.buffer->type.is_scaled();
    if (to_scaled && !from_scaled)
      return line("T::quantize({}, {}, mt::ScaleRule::{}, {});", src, dst, name(copy.rule), where);
    if (from_scaled && !to_scaled) return line("T::dequantize({}, {}, {{}}, {});", src, dst, where);

    // Only a reduction's own copy reads a missing matrix as zero.
    if (copy.src.shape.size() == 3 && copy.src.buffer->space == ir::Space::global &&
        !copy.skips_missing_layers)
      line("T::clear({}, {});", dst, where);
    std::vector<std::string> options;
    if (copy.scale.defined()) options.push_back(".scale = " + values_.converted(copy.scale));
    if (copy.column_scales)
      options.push_back(fmt::format(".scale = T::Region({})", values_.text(*copy.column_scales)));
    if (copy.relu) options.emplace_back(".relu = true");
    if (copy.adds) options.emplace_back(".atomic_add = true");
    line("T::copy({}, {}, {{{}}}, {});", src, dst, fmt::join(options, ", "), where);
  }

  void print(const ir::Mma& mma, const Stmt& stmt, std::size_t /*open*/) {
    begin_statement(ir::expressions_of(stmt));
    std::string options = ".transpose_B = true";
    if (mma.clear) options += ", .clear_accum = true";
    if (mma.precision != Precision::high)
      options += fmt::format(", .precision = mt::Precision::{}", name(mma.precision));
    line("T::gemm({}, {}, {}, {{{}}}, {});", values_.text(mma.a), values_.text(mma.b), values_.text(mma.acc),
         options, locate(stmt.where));
  }

  void print(const ir::Reduce& reduce, const Stmt& stmt, std::size_t /*open*/) {
    constexpr std::array<std::string_view, 4> kNames = {"sum", "max", "min", "absmax"};
    line("T::reduce_{}({}, {}, {{.dim = {}{}}}, {});", kNames.at(static_cast<std::size_t>(reduce.op)),
         values_.text(reduce.src), values_.text(reduce.dst), reduce.axis,
         reduce.clear ? "" : ", .clear = false", locate(stmt.where));
  }

  void print(const ir::SumSplits& sum, const Stmt& stmt, std::size_t /*open*/) {
    if (sum.parts() == 1)
      return line("T::sum_splits({}, {});", values_.text(sum.fragment), locate(stmt.where));
    const std::string holds = identifiers_.fresh("holds");
    line("const std::vector<T::Expr> {} = T::scatter_splits({}, {}, {}, {});", holds,
         values_.text(sum.fragment), sum.length, sum.axis, locate(stmt.where));
    for (int part = 0; part < sum.parts(); ++part) {
      values_.declare(sum.holds[part], fmt::format("{}[{}]", holds, part));
      returned_.push_back(sum.holds[part].get());
    }
  }

  template <class Lowered>
  void print(const Lowered& /*node*/, const Stmt& /*stmt*/, std::size_t /*open*/) {
    throw std::logic_error("a traced program holds a statement that the language cannot spell");
  }

  const ir::Kernel& kernel_;
  Identifiers identifiers_;
  Values values_;
  /// The function that makes a Location and sets the one that stores take, which is `latest_`.
  std::string locate_;
  ir::Location latest_{};
  /// The variables that a call has returned, whose Lets it adds itself.
  std::vector<const ir::ExprNode*> returned_;
  std::vector<std::string> lines_;
  std::size_t depth_ = 0;
};

}  // namespace

std::vector<std::string> print_statements(const ir::Kernel& kernel, const std::vector<std::string>& arguments,
                                          Identifiers identifiers) {
  return Printer(kernel, std::move(identifiers)).print(arguments);
}

}  // namespace microtile::exported
