// A tile of scales often has only a few bytes in each row. The copy engine can still bring it, as part of the
// aligned piece of each row that it lies in, and the neighbouring iterations find that piece in the cache.
#include <algorithm>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Narrower rows would be fetched so many times over that threads are faster.
constexpr int kLeastBytes = 4;

/// Whether a copy fills a tile of bytes whose rows never straddle two pieces.
bool lies_in_one_piece(const Copy& copy, int piece_bytes) {
  const Buffer& tile = copy.dst.buffer;
  if (copy.src.buffer->space != Space::global || tile->space != Space::shared || tile->type.is_scaled() ||
      tile->type.bits() != 8 || !is_whole_tile(copy.dst) || is_elaborate(copy)) {
    return false;
  }
  const int width = copy.dst.shape.back();
  const Expr& start = copy.src.origin.back();
  return width >= kLeastBytes && width < piece_bytes && piece_bytes % width == 0 &&
         known_divisor(start) % width == 0 && start.dtype() == DType::int32 && count_loads(start) == 0;
}

/// Makes the loads of `from` read `to`, `offset` further along its rows.
Expr redirected(const Expr& expr, const Buffer& from, const Buffer& to, const Expr& offset) {
  Substitution loads;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::load || node->buffer != from) return;
    std::vector<Expr> indices = node->args;
    for (Expr& index : indices) index = substitute(index, loads);
    indices.back() = offset + indices.back();
    loads[node.get()] = load(to, std::move(indices));
  });
  return substitute(expr, std::move(loads));
}

}  // namespace

Kernel widen_loads(Kernel kernel, const CopyPredicate& is_bulk, int piece_bytes) {
  std::unordered_map<const BufferNode*, int> users;
  walk(kernel.body, [&](const Stmt& stmt) {
    const Accesses own = own_accesses(stmt);
    for (const auto* list : {&own.reads, &own.writes}) {
      for (const Buffer& buffer : *list) ++users[buffer.get()];
    }
  });
  // The bytes around a row may be another block's to write.
  const std::vector<Buffer> written = accesses(kernel.body).writes;
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->stages) return {std::move(stmt)};
    for (auto at = loop->body.begin(); at != loop->body.end(); ++at) {
      auto* copy = at->as<Copy>();
      if (copy == nullptr || contains(written, copy->src.buffer) || !lies_in_one_piece(*copy, piece_bytes))
        continue;
      const Buffer narrow = copy->dst.buffer;
      std::vector<Region*> reads;
      std::vector<Stmt*> maps;
      std::for_each(at + 1, loop->body.end(), [&](Stmt& later) {
        auto* reader = later.as<Copy>();
        if (reader != nullptr && reader->src.buffer == narrow) reads.push_back(&reader->src);
        if (later.as<Map>() != nullptr && contains(own_accesses(later).reads, narrow)) maps.push_back(&later);
      });
      if (std::ssize(reads) + std::ssize(maps) + 1 != users.at(narrow.get())) continue;

      const int width = copy->dst.shape.back();
      const Expr offset = floormod(copy->src.origin.back() / width, piece_bytes / width) * width;
      Copy wide = *copy;
      wide.src.shape.back() = piece_bytes;
      wide.src.origin.back() = floordiv(wide.src.origin.back(), piece_bytes) * piece_bytes;
      wide.dst = make_tile(narrow->name, narrow->type, Space::shared, wide.src.shape, narrow->tile_layout,
                           narrow->where);
      if (tile_shape(narrow) != copy->src.shape || !is_bulk(wide)) continue;
      *copy = std::move(wide);
      for (Region* read : reads) {
        read->buffer = copy->dst.buffer;
        read->origin.back() = offset + read->origin.back();
      }
      for (Stmt* map : maps)
        edit_expressions(*map,
                         [&](Expr& expr) { expr = redirected(expr, narrow, copy->dst.buffer, offset); });
    }
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
