// Walks a kernel's statements, and gives each to the core that its tiles' homes call for.
#include <fmt/format.h>

#include "passes/run_ahead.hpp"
#include "targets/ascend/passes.hpp"
#include "targets/ascend/tiles.hpp"

namespace microtile::ascend {
namespace {

using ir::Block;
using ir::Stmt;

/// Two pipes have six flags: one for all else, and two for each ring.
constexpr int kMostRings = 2;
constexpr int kVectorCoresPerCube = 2;

/// Whether a statement adds products to a tile, and does nothing else with it.
bool only_accumulates(const Stmt& outer, const Buffer& tile) {
  bool accumulates = false;
  bool does_else = false;
  ir::walk({outer}, [&](const Stmt& stmt) {
    const auto* mma = stmt.as<ir::Mma>();
    if (mma != nullptr && mma->acc.buffer == tile) {
      accumulates = true;
    } else if (ir::own_accesses(stmt).touches(tile)) {
      does_else = true;
    }
  });
  return accumulates && !does_else;
}

bool touches(const Effects& effects, const AreaPtr& area) {
  return ir::contains(effects.reads, area) || ir::contains(effects.writes, area);
}

class Lowerer {
 public:
  Lowerer(Program& program, Dialect dialect, Allowance allowance)
      : program_(program),
        lowering_(program, dialect, allowance.scratch_bytes),
        tiles_(program, lowering_),
        has_rings_(allowance.has_rings) {}

  Steps lower_block_of_grid() {
    const ir::Kernel& kernel = program_.kernel;
    const ir::Accesses touched = ir::accesses(kernel.body);
    for (const Buffer& array : kernel.arrays) {
      const int element = array->type.bits() / 8;
      if (array->signature.alignment < element && touched.touches(array)) lowering_.require({array, element});
    }
    Sequence out(kernel.where);
    for (const Buffer& tile : tiles_.placement().l0c) tiles_.open_sums(tile, out);
    out.add(lower(kernel.body));
    return out.take();
  }

 private:
  /// Nothing moves from UB to L0C. So products that follow one another into an accumulator in UB are summed
  /// apart, and delivered when it is next needed.
  struct Run {
    Buffer tile;
    bool adds;
    ir::Location where;
  };

  Steps lower(const Block& block) {
    Steps steps;
    std::vector<Run> runs;
    const auto end_runs = [&](const std::function<bool(const Run&)>& ends) {
      std::erase_if(runs, [&](const Run& run) {
        if (!ends(run)) return false;
        Sequence out(run.where);
        tiles_.deliver(*tiles_.sums_of(run.tile), run.adds, run.where, out);
        tiles_.drop_sums(run.tile);
        append(steps, out.take());
        return true;
      });
    };
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      const ir::Accesses touched = ir::accesses(*stmt);
      end_runs(
          [&](const Run& run) { return touched.touches(run.tile) && !only_accumulates(*stmt, run.tile); });
      Sequence out(stmt->where);
      const bool starts_afresh = clears_for_products(stmt, block.end());
      for (const Buffer& tile : touched.writes) {
        if (tiles_.sums_of(tile) != nullptr || !(starts_afresh || only_accumulates(*stmt, tile))) continue;
        tiles_.open_sums(tile, out);
        runs.push_back({tile, !starts_afresh, stmt->where});
      }
      if (!starts_afresh) lower(*stmt, out);
      append(steps, out.take());
    }
    end_runs([](const Run&) { return true; });
    return steps;
  }

  /// Whether a statement clears all of an accumulator in UB, whose next use is a run of products.
  bool clears_for_products(Block::const_iterator stmt, Block::const_iterator end) {
    const auto cleared = cleared_matrices(*stmt);
    if (!cleared) return false;
    const Buffer& tile = stmt->as<ir::Map>()->dst;
    if (tiles_.sums_of(tile) != nullptr || (tile.rank() == 3 && cleared->count < ir::tile_shape(tile)[0]))
      return false;
    const auto next =
        std::find_if(stmt + 1, end, [&](const Stmt& later) { return ir::accesses(later).touches(tile); });
    return next != end && only_accumulates(*next, tile);
  }

  void lower(const Stmt& stmt, Sequence& out) {
    if (const auto* let = stmt.as<ir::Let>()) return out.add(Define{let->variable, let->value});
    if (const auto* mma = stmt.as<ir::Mma>()) return out.add(lower_product(*mma, tiles_, stmt.where));
    if (const Block* body = ir::body_of(stmt)) {
      tiles_.forget_blanks(stmt);
      Steps steps = lower(*body);
      tiles_.forget_blanks(stmt);
      const auto* loop = stmt.as<ir::For>();
      if (loop == nullptr) return out.add(Branch{stmt.as<ir::If>()->condition, std::move(steps)});
      if (has_rings_ && loop->stages && *loop->stages != 1) {
        add_ring(*loop, {Core::cube, Pipe::mte2}, {Core::cube, Pipe::mte1}, steps);
        add_ring(*loop, {Core::vector, Pipe::mte2}, {Core::vector, Pipe::v}, steps);
      }
      return out.add(Loop{loop->variable, loop->start, loop->stop, loop->step, std::move(steps)});
    }
    if (!clear_on_cube(stmt, out) && !copy_on_cube(stmt, out)) out.add(tiles_.on_vector(stmt));
  }

  bool clear_on_cube(const Stmt& stmt, Sequence& out) {
    const auto cleared = cleared_matrices(stmt);
    if (!cleared) return false;
    const Buffer& tile = stmt.as<ir::Map>()->dst;
    if (const InL1* home = tiles_.placement().in_l1(tile)) {
      out.add(zero_in_l1(home->stack, cleared->first, cleared->count, stmt.where));
      return true;
    }
    Sums* sums = tiles_.sums_of(tile);
    for (int matrix = 0; sums != nullptr && matrix < cleared->count; ++matrix)
      sums->set_blank(cleared->first->integer + matrix, true, out);
    return sums != nullptr;
  }

  bool copy_on_cube(const Stmt& stmt, Sequence& out) {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr) return false;
    const InL1* home = tiles_.placement().in_l1(copy->dst.buffer);
    if (home != nullptr && load_obstacle(*copy, home->stack.holds_scales).empty()) {
      out.add(load_to_l1(*copy, home->stack, lowering_, stmt.where));
      return true;
    }
    Sums* sums = tiles_.sums_of(copy->src.buffer);
    if (sums == nullptr || copy->dst.buffer->space != ir::Space::global) return false;
    if (const std::string obstacle = store_obstacle(program_.kernel, *copy); !obstacle.empty()) {
      lowering_.note(fmt::format("{} is stored by the vector core: {}", copy->src.buffer->name, obstacle));
      return false;
    }
    tiles_.settle(*sums, out);
    out.add(store_from_l0c(*copy, sums->stack, lowering_, std::bind_front(&Tiles::on_vector, &tiles_),
                           stmt.where));
    return true;
  }

  /// The areas that each iteration overwrites first, that `filler` loads and that only `reader` uses besides.
  std::vector<AreaPtr> streamed_areas(const ir::For& loop, Agent filler, Agent reader, const Steps& steps) {
    std::vector<AreaPtr> areas;
    for (std::size_t index = 0; index < loop.body.size(); ++index) {
      if (!passes::may_run_ahead(program_.kernel, loop, index, {})) continue;
      const Buffer tile = passes::filled_tile(loop.body[index]);
      const InL1* home = tiles_.placement().in_l1(tile);
      const AreaPtr area = home != nullptr ? home->stack.first.at.area : lowering_.in_ub(tile).at.area;
      bool is_loaded = false;
      bool has_other_users = false;
      walk(steps, [&](const Step& step) {
        const auto effects = effects_of(step);
        if (!effects || !touches(*effects, area)) return;
        is_loaded = is_loaded || effects->agent == filler;
        has_other_users = has_other_users || (effects->agent != filler && effects->agent != reader);
      });
      if (is_loaded && !has_other_users) areas.push_back(area);
    }
    return areas;
  }

  void add_ring(const ir::For& loop, Agent filler, Agent reader, Steps& steps) {
    const std::vector<AreaPtr> areas = streamed_areas(loop, filler, reader, steps);
    const auto has_filler = [&](const Ring& ring) { return ring.filler == filler; };
    if (areas.empty() ||
        std::count_if(program_.rings.begin(), program_.rings.end(), has_filler) == kMostRings)
      return;
    const int ring = static_cast<int>(program_.rings.size());
    program_.rings.push_back({filler, reader, ir::variable("slot", {0, 1})});
    for (const AreaPtr& area : areas) area->slot = program_.rings.back().slot;

    const auto uses = [&](bool only_filler) {
      return [&, only_filler](const Step& step) {
        const std::vector<Effects> all = all_effects(step);
        return std::any_of(all.begin(), all.end(), [&](const Effects& effects) {
          return (!only_filler || effects.agent == filler) &&
                 std::any_of(areas.begin(), areas.end(), std::bind_front(touches, std::cref(effects)));
        });
      };
    };
    const auto insert = [&](Steps::iterator before, Handover::Kind kind, ir::Location where) {
      steps.insert(before, {Handover{kind, ring}, where});
    };
    const auto last = std::find_if(steps.rbegin(), steps.rend(), uses(false));
    insert(last.base(), Handover::Kind::release, last->where);
    const auto last_fill = std::find_if(steps.rbegin(), steps.rend(), uses(true));
    insert(last_fill.base(), Handover::Kind::commit, last_fill->where);
    const auto first = std::find_if(steps.begin(), steps.end(), uses(false));
    insert(first, Handover::Kind::acquire, first->where);
  }

  Program& program_;
  Lowering lowering_;
  Tiles tiles_;
  bool has_rings_;
};

}  // namespace

Program lower(ir::Kernel kernel, Dialect dialect, Allowance allowance) {
  Program program{.kernel = std::move(kernel),
                  .block_count = ir::variable("block_count", {1, ir::kAnyValue.high}, DType::int64),
                  .block_index = ir::variable("block_index", {0, ir::kAnyValue.high}, DType::int64)};
  Steps body = Lowerer(program, dialect, allowance).lower_block_of_grid();

  // Each core takes its share of the grid, so that one block's loads overlap the last one's stores.
  const std::vector<Expr>& grid = program.kernel.grid;
  const Expr block = ir::variable("block", {0, ir::kAnyValue.high}, DType::int64);
  Sequence out(program.kernel.where);
  Expr count = std::int64_t{1};
  for (auto axis = grid.size(); axis-- > 0;) {
    const Expr& index = program.kernel.block_indices[axis];
    const Expr extent = grid[axis]->range.low < 0 ? max(grid[axis], 0) : grid[axis];
    out.add(Define{index, cast(index.dtype(), axis == 0 ? block / count : block / count % extent)});
    count = count * extent;
  }
  out.add(Define{program.kernel.split_index, 0});
  const bool has_cube = has_work(body, Core::cube);
  const bool has_vector = has_work(body, Core::vector);
  out.add(std::move(body));
  Loop blocks{block, program.block_index, count, program.block_count, out.take(), true};

  if (has_cube) out.add(Saturate{Core::cube, false});
  if (has_vector) out.add(Saturate{Core::vector, false});
  out.add(std::move(blocks));
  program.body = out.take();
  program.num_blocks = min(count, program.kernel.num_cores * (has_cube ? 1 : kVectorCoresPerCube));
  return program;
}

}  // namespace microtile::ascend
