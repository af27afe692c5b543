#include "ir/builder.hpp"

#include <utility>

#include "ir/diagnostic.hpp"
#include "ir/trace.hpp"
#include "ir/verifier.hpp"

namespace microtile::ir {
namespace {

constexpr int kMostCores = 1 << 16;

thread_local Builder* current_builder = nullptr;
thread_local std::function<Location()> locator;

}  // namespace

std::string traced_line() {
  if (current_builder == nullptr || (!locator && current_builder->latest.file == nullptr)) return {};
  const Location where = locator ? locator() : current_builder->latest;
  return fmt::format("{}:{}: {}", where.file, where.line, locator ? "" : "at or after this line, ");
}

Builder::Builder() : outer_(std::exchange(current_builder, this)) {}
Builder::~Builder() { current_builder = outer_; }
Builder* Builder::find() { return current_builder; }

Builder& Builder::current() {
  if (current_builder == nullptr)
    throw CompileError("the tile language works only inside a program that is being compiled");
  return *current_builder;
}

void Builder::check_grid(Location where) {
  if (!has_grid) refuse(where, "a program declares its Kernel before it does any work");
  latest = where;
}

void Builder::add(Stmt stmt, std::string_view what) {
  check_grid(stmt.where);
  if (in_parallel())
    refuse(stmt.where,
           "{} works on whole tiles, and only stores to elements may stand inside Parallel: move it out",
           what);
  reads_.note(stmt);
  block().push_back(std::move(stmt));
}

void Builder::open(Stmt scope) {
  check_grid(scope.where);
  const Map outer = box();
  if (const auto* map = scope.as<Map>(); map != nullptr && !outer.axes.empty()) {
    std::vector<int> shape = outer.shape;
    shape.insert(shape.end(), map->shape.begin(), map->shape.end());
    check_box(shape, "nested Parallels together", scope.where);
  }
  if (const auto* loop = scope.as<For>()) {
    for (const Expr& axis : outer.axes) {
      if (loop->stages || uses(loop->start, axis) || uses(loop->stop, axis) || uses(loop->step, axis)) {
        refuse(
            scope.where,
            "a loop inside Parallel must be serial, with the same bounds at every point: use If inside it");
      }
    }
  }
  const bool has_body = scope.as<For>() != nullptr || (scope.as<If>() != nullptr && outer.axes.empty());
  if (has_body) reads_.note(scope);
  scopes_.push_back({std::move(scope), has_body});
}

void Builder::close() {
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  if (!scope.has_body) return;
  If* branch = scope.stmt.as<If>();
  if (branch == nullptr) reads_.end_loop();
  if (branch != nullptr && is_constant(branch->condition, 1)) {
    append(block(), std::move(branch->body));
  } else if (branch == nullptr || !is_constant(branch->condition, 0)) {
    block().push_back(std::move(scope.stmt));
  }
}

Map Builder::box() const {
  Map box;
  for (const Scope& scope : scopes_) {
    if (const auto* map = scope.stmt.as<Map>()) {
      box.axes.insert(box.axes.end(), map->axes.begin(), map->axes.end());
      box.shape.insert(box.shape.end(), map->shape.begin(), map->shape.end());
    } else if (!scope.has_body) {
      const Expr& condition = scope.stmt.as<If>()->condition;
      if (!is_constant(condition, 1))
        box.condition = box.condition.defined() ? box.condition && condition : condition;
    }
  }
  return box;
}

Block& Builder::block() {
  const auto innermost =
      std::find_if(scopes_.rbegin(), scopes_.rend(), [](const Scope& scope) { return scope.has_body; });
  return innermost == scopes_.rend() ? kernel.body : *body_of(innermost->stmt);
}

void Builder::read(const Expr& load) { block().push_back(reads_.add(load, box(), latest)); }

void Builder::store(const Expr& element, const Expr& value, Update update) {
  // A pass that builds statements has no use for the line at which its program was called.
  check_grid(locator && !kernel.name.empty() ? locator() : latest);
  Map map = box();
  if (map.axes.empty()) {
    map.axes = {variable("column", {0, 0})};
    map.shape = {1};
  }
  map.dst = element->buffer;
  map.indices = element->args;
  map.value = cast(element.dtype(), value);
  map.update = update;
  if (map.condition.defined() && is_constant(map.condition, 0)) return;
  Stmt stmt{std::move(map), latest};
  reads_.note(stmt);
  block().push_back(std::move(stmt));
}

Block Builder::finish() {
  return rewrite(reads_.finish(std::move(kernel.body)), [](Stmt stmt) -> Block {
    const auto* map = stmt.as<Map>();
    if (map != nullptr && map->update == Update::assign && same(map->value, load(map->dst, map->indices)))
      return {};
    return {std::move(stmt)};
  });
}

Kernel trace(std::string name, std::vector<Buffer> arguments,
             const std::function<void(std::span<const Buffer>)>& body) {
  Builder builder;
  Kernel& kernel = builder.kernel;
  kernel.name = std::move(name);
  kernel.arguments = std::move(arguments);
  kernel.num_cores = variable("num_cores", {1, kMostCores});
  for (const Buffer& argument : kernel.arguments) {
    if (!argument) continue;
    for (const Buffer& part : parts(argument)) kernel.arrays.push_back(part);
    if (argument->factor) kernel.arrays.push_back(argument->factor);
  }
  body(kernel.arguments);
  if (!builder.has_grid) throw CompileError(fmt::format("the program {} declares no Kernel", kernel.name));
  kernel.body = builder.finish();
  verify(kernel);
  return std::move(kernel);
}

Block build(const std::function<void()>& body) {
  Builder builder;
  builder.has_grid = true;
  body();
  return builder.finish();
}

}  // namespace microtile::ir

namespace microtile::language {

Locator::Locator(std::function<Location()> locate) : outer_(std::exchange(ir::locator, std::move(locate))) {}
Locator::~Locator() { ir::locator = std::move(outer_); }

}  // namespace microtile::language
