#include "targets/ascend/lowering.hpp"

namespace microtile::ascend {

const Rows& Lowering::in_ub(const Buffer& tile) {
  if (const auto found = ub_tiles_.find(tile.get()); found != ub_tiles_.end()) return found->second.second;
  const std::vector<int> shape = ir::tile_shape(tile);
  const auto pitch =
      static_cast<int>(round_up(ceildiv(std::int64_t{shape.back()} * tile->type.bits(), 8), kBlockBytes));
  const Rows rows{
      {make_area(tile, Memory::ub, shape.size() > 1 ? shape.end()[-2] : 1, pitch), tile->type.dtype()},
      pitch};
  return ub_tiles_.emplace(tile.get(), std::pair(tile, rows)).first->second.second;
}

void Lowering::require(const Staging& staging) {
  for (Staging& known : program_.stagings) {
    if (known.array != staging.array) continue;
    known.alignment = std::max(known.alignment, staging.alignment);
    known.pads = known.pads || staging.pads;
    return;
  }
  program_.stagings.push_back(staging);
}

void Lowering::note(std::string reason) {
  if (!ir::contains(program_.kernel.notes, reason)) program_.kernel.notes.push_back(std::move(reason));
}

}  // namespace microtile::ascend
