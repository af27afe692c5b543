// What may run ahead goes to the roles that load and stage. Every other statement stays with the computing
// threads, in order, so the result is always that of the serial loop.
#include <algorithm>
#include <map>
#include <tuple>

#include "ir/diagnostic.hpp"
#include "passes/passes.hpp"
#include "passes/run_ahead.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

bool has_pipeline(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->stages) return true;
  const Block* body = body_of(stmt);
  return body != nullptr && std::any_of(body->begin(), body->end(), has_pipeline);
}

bool any_of(const std::vector<Buffer>& buffers, const std::vector<Buffer>& wanted) {
  return std::any_of(buffers.begin(), buffers.end(),
                     [&](const Buffer& buffer) { return contains(wanted, buffer); });
}

class RoleSplitter {
 public:
  RoleSplitter(Kernel& kernel, const CopyPredicate& is_bulk) : kernel_(kernel), is_bulk_(is_bulk) {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->stages) plan(*loop);
    });
  }

  /// What one role does of a block.
  Block project(const Block& block, Role role, std::optional<int> ring = std::nullopt) const {
    Block result;
    for (const Stmt& stmt : block) {
      if (const Block* body = body_of(stmt)) {
        Stmt control = stmt;
        std::optional<int> inner;
        if (const auto found = rings_.find(stmt.as<For>()); found != rings_.end()) {
          inner = control.as<For>()->ring = found->second;
        }
        *body_of(control) = project(*body, role, inner);
        if (!body_of(control)->empty()) result.push_back(std::move(control));
      } else if (stmt.as<Let>() != nullptr || role_of(stmt) == role) {
        result.push_back(stmt);
      }
    }
    for (int channel = 0; channel < static_cast<int>(kernel_.channels.size()); ++channel) {
      if (kernel_.channels[channel].ring != ring) continue;
      bracket(result, channel, &Accesses::writes, Signal::Kind::acquire, Signal::Kind::commit);
      bracket(result, channel, &Accesses::reads, Signal::Kind::wait, Signal::Kind::release);
    }
    return without_dead_lets(std::move(result));
  }

 private:
  Role role_of(const Stmt& stmt) const {
    const auto found = roles_.find(&stmt);
    return found == roles_.end() ? Role::compute : found->second;
  }

  void plan(const For& loop) {
    std::vector<Buffer> streamed;
    std::vector<Role> writers;
    // For each tile, how many statements with a pipeline of their own come before it is filled.
    std::vector<int> sections;
    int section = 0;
    for (std::size_t index = 0; index < loop.body.size(); ++index) {
      if (has_pipeline(loop.body[index])) ++section;
      if (!may_run_ahead(kernel_, loop, index, streamed)) continue;
      const Stmt& stmt = loop.body[index];
      const auto* copy = stmt.as<Copy>();
      writers.push_back(roles_[&stmt] = copy != nullptr && is_bulk_(*copy) ? Role::load : Role::stage);
      streamed.push_back(filled_tile(stmt));
      sections.push_back(section);
    }
    if (streamed.empty()) return;
    const int ring = rings_[&loop] = static_cast<int>(kernel_.rings.size());
    kernel_.rings.push_back({loop.stages.value_or(0)});

    // Tiles share a channel if the same roles read them. The stage role also writes, so its reads get a
    // channel each: it must never wait for a channel that it has yet to commit. Nor may a channel stay open
    // over a nested pipeline, whose writers would wait for readers that are waiting for the channel.
    std::map<std::tuple<std::vector<Role>, const Stmt*, int>, std::size_t> channel_of;
    for (std::size_t index = 0; index < streamed.size(); ++index) {
      std::vector<Role> readers;
      const Stmt* first_staged = nullptr;
      for (const Stmt& stmt : loop.body) {
        if (!contains(accesses(stmt).reads, streamed[index]) || contains(readers, role_of(stmt))) continue;
        readers.push_back(role_of(stmt));
        if (readers.back() == Role::stage) first_staged = &stmt;
      }
      const auto [entry, is_new] =
          channel_of.try_emplace({readers, first_staged, sections[index]}, kernel_.channels.size());
      if (is_new) kernel_.channels.push_back({.ring = ring, .readers = readers});
      Channel& channel = kernel_.channels[entry->second];
      channel.tiles.push_back(streamed[index]);
      if (!contains(channel.writers, writers[index])) channel.writers.push_back(writers[index]);
    }
  }

  /// Puts signals before the first and after the last statement that accesses a channel in one way.
  void bracket(Block& block, int channel, std::vector<Buffer> Accesses::*way, Signal::Kind before,
               Signal::Kind after) const {
    const auto touches = [&](const Stmt& stmt) {
      return any_of(accesses(stmt).*way, kernel_.channels[channel].tiles);
    };
    const auto last = std::find_if(block.rbegin(), block.rend(), touches);
    if (last == block.rend()) return;
    block.insert(last.base(), {Signal{after, channel}, last->where});
    const auto first = std::find_if(block.begin(), block.end(), touches);
    block.insert(first, {Signal{before, channel}, first->where});
  }

  Kernel& kernel_;
  const CopyPredicate& is_bulk_;
  std::unordered_map<const Stmt*, Role> roles_;
  std::unordered_map<const For*, int> rings_;
};

}  // namespace

Kernel split_roles(Kernel kernel, const CopyPredicate& is_bulk) {
  const RoleSplitter splitter(kernel, is_bulk);
  Block roles;
  for (const Role role : {Role::load, Role::stage, Role::compute}) {
    Block body = splitter.project(kernel.body, role);
    if (!body.empty() || role == Role::compute)
      roles.push_back({RoleBody{role, std::move(body)}, kernel.where});
  }
  kernel.body = std::move(roles);
  return kernel;
}

}  // namespace microtile::passes
