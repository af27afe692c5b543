#include "targets/simt/emitter.hpp"

#include "ir/diagnostic.hpp"
#include "targets/simt/access.hpp"

namespace microtile::simt {

using namespace ir;

Emitter::Emitter(const Kernel& lowered, int warp_size)
    : kernel(lowered),
      warp_size(warp_size),
      where(lowered.where),
      out([this](const Expr& load) { return read_element(*this, load); }, where),
      written(accesses(lowered.body).writes) {
  for (std::size_t ring = 0; ring < kernel.rings.size(); ++ring)
    slots.push_back(out.verbatim(out.fresh_name("slot")));
}

Expr Emitter::slot_of(const Buffer& tile) const {
  const Channel* channel = channel_of(kernel, tile);
  return channel != nullptr ? slots[channel->ring] : 0;
}

const RegisterLayout& Emitter::register_layout(const Buffer& fragment) const {
  const auto found = kernel.register_layouts.find(fragment.get());
  if (found == kernel.register_layouts.end()) refuse(where, "{} is never written", fragment->name);
  return found->second;
}

void Emitter::describe(std::string instruction) {
  if (!contains(report.instructions, instruction)) report.instructions.push_back(std::move(instruction));
}

bool is_packed(const Buffer& fragment) { return fragment->type.bits() < 32; }

}  // namespace microtile::simt
