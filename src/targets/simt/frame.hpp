// What surrounds the statements of a kernel on every GPU: parameters, declarations and control flow.
#pragma once

#include <functional>

#include "targets/simt/emitter.hpp"

namespace microtile::simt {

/// One line of parameters for each array.
void emit_array_parameters(Emitter& emitter);
/// Declares the indices of the split and of the block, from the block's place in a flat grid.
void emit_block_indices(Emitter& emitter, ir::Expr place);
void declare_fragments(Emitter& emitter);

/// A map, a reduction, a Let, a loop or a condition.
void emit_statement(Emitter& emitter, const ir::Stmt& stmt,
                    const std::function<void(const ir::Block&)>& emit_body);

}  // namespace microtile::simt
