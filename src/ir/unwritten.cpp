#include "ir/diagnostic.hpp"
#include "ir/verifier.hpp"

namespace microtile::ir {
namespace {

/// `written` lists the buffers that an earlier statement, or an earlier iteration, may have written.
void check(const Block& block, Space space, std::vector<Buffer>& written) {
  for (const Stmt& stmt : block) {
    const Accesses own = own_accesses(stmt);
    for (const Buffer& tile : own.reads) {
      if (tile->space != space || contains(written, tile)) continue;
      refuse(stmt.where, "{} is read before anything is written to it: first copy to it, or clear it{}",
             tile->name,
             stmt.as<Mma>() != nullptr && stmt.as<Mma>()->acc.buffer == tile ? ", or pass clear_accum" : "");
    }
    written.insert(written.end(), own.writes.begin(), own.writes.end());
    const Block* body = body_of(stmt);
    if (body == nullptr) continue;
    walk(*body, [&](const Stmt& nested) {
      const Accesses found = own_accesses(nested);
      for (const Buffer& tile : found.writes) {
        if (stmt.as<For>() != nullptr && !contains(found.reads, tile)) written.push_back(tile);
      }
    });
    check(*body, space, written);
  }
}

}  // namespace

void check_written_first(const Kernel& kernel, Space space) {
  std::vector<Buffer> written;
  check(kernel.body, space, written);
}

}  // namespace microtile::ir
