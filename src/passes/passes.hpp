// The target-independent passes, in the order that a target runs them.
#pragma once

#include <functional>
#include <span>

#include "ir/instruction.hpp"
#include "ir/kernel.hpp"

namespace microtile::passes {

using CopyPredicate = std::function<bool(const ir::Copy&)>;

/// Rewrites each Mma into conversions and the instructions of `unit`. Settles the thread count, and the
/// layouts of the fragments that instructions touch.
ir::Kernel select_instructions(ir::Kernel kernel, const ir::MatrixUnit& unit);

/// In loops, promotes the partial sums of an asynchronous product only once the next product has begun.
ir::Kernel postpone_sums(ir::Kernel kernel);

/// Makes the blocks of a kernel that multiplies walk the last two axes of its grid in bands, so that those
/// which run together share their operands in the cache.
ir::Kernel band_blocks(ir::Kernel kernel);

/// Lets a batched copy write zeros for the matrices that its source lacks, where their place in the tile is
/// never written otherwise. Such a copy may run ahead.
ir::Kernel fill_missing_layers(ir::Kernel kernel);

/// Turns a copy within one scaled type into a copy of its data and one of its scales.
ir::Kernel split_scaled_copies(ir::Kernel kernel);

/// Where a pipelined loop fills a tile whose rows are too short for `is_bulk`, loads the aligned
/// `piece_bytes` around each row instead.
ir::Kernel widen_loads(ir::Kernel kernel, const CopyPredicate& is_bulk, int piece_bytes);

/// Gives each role its own copy of the control flow, and turns the shared tiles that a pipelined loop fills
/// into channels. The load role gets the copies that `is_bulk` accepts.
ir::Kernel split_roles(ir::Kernel kernel, const CopyPredicate& is_bulk);

/// Leaves all the parts of a sum over splits to the last, unless its fragment has a layout in which each part
/// has registers of its own.
ir::Kernel gather_sums(ir::Kernel kernel);

/// Runs the splits of a block one after another, for targets whose blocks cannot work together.
ir::Kernel serialize_splits(ir::Kernel kernel);

/// In place of split_roles, for targets whose computing threads load asynchronously themselves: gives them
/// the whole kernel, and gives a ring to each pipelined loop with a copy that `is_bulk` accepts.
ir::Kernel stream_tiles(ir::Kernel kernel, const CopyPredicate& is_bulk);

/// Where all splits of a block make the same bulk copy in the same iterations, each fetches a share for all.
ir::Kernel multicast_loads(ir::Kernel kernel);

/// Rewrites copies into maps and reductions, except where targets have better ways: the load role's, the
/// stores and the loads into rings that `is_bulk` accepts, and those that decode a scaled tile into the
/// register operand of an instruction.
ir::Kernel expand_copies(ir::Kernel kernel, const CopyPredicate& is_bulk);

/// The maps and reductions that do a copy, other than one between scaled regions.
ir::Block expand_copy(const ir::Copy& copy, ir::Location where);
/// The number at a point of a plain or scaled region.
ir::Expr value_at(const ir::Region& region, const std::vector<ir::Expr>& point);

/// Finds a layout for every fragment and every map that touches one.
ir::Kernel infer_layouts(ir::Kernel kernel);

/// Where an accumulator meets a row or column vector in an array, brings that into shared memory first. Read
/// from the array, each element would cost an address and a wait.
ir::Kernel stage_vectors(ir::Kernel kernel);

/// Sends through shared memory the elements that a thread needs and another holds. Threads exchange values
/// directly only within a `warp`.
ir::Kernel exchange_fragments(ir::Kernel kernel, int warp);

/// Where 4-bit codes are scaled and rounded into the 8-bit operand of an instruction, works out the results
/// for every scale once, in shared memory.
ir::Kernel tabulate_products(ir::Kernel kernel);

/// Marks the indices of shared tiles that are not known to be in range, and clamps those of reads that may go
/// unused.
ir::Kernel guard_indices(ir::Kernel kernel);

/// Places shared tiles within `capacity` bytes, and gives rings with no stage count as many as fit. A tile
/// keeps the layout that the kernel has for it, if any. Tiles that are never in use together share memory if
/// they would not fit otherwise.
ir::Kernel allocate_shared(ir::Kernel kernel, int capacity);

/// Lets what fills the rings of stream_tiles run as many iterations ahead as they have room for.
ir::Kernel pipeline_loops(ir::Kernel kernel);

/// Waits for each asynchronous Mma as late as its buffers allow.
ir::Kernel insert_mma_waits(ir::Kernel kernel);

/// Separates accesses by which the computing threads could race.
ir::Kernel insert_barriers(ir::Kernel kernel);

}  // namespace microtile::passes
