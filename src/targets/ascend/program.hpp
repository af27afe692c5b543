// A lowered kernel: one sequence of the instructions of both cores, which means what it would mean if each
// finished before the next began. Each core runs its own part of it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/kernel.hpp"
#include "targets/ascend/cube_instructions.hpp"
#include "targets/ascend/vector/instructions.hpp"

namespace microtile::ascend {

struct Step;
using Steps = std::vector<Step>;

// The scalar unit of each core that needs an expression evaluates it. One may load from an array that the
// kernel does not write, which gives zero past the edge, and from no tile.

/// Declares a variable for the rest of its block.
struct Define {
  Expr variable;
  Expr value;
  bool is_mutable = false;
};

struct Assign {
  Expr variable;
  Expr value;
};

struct Loop {
  Expr variable;
  Expr start;
  Expr stop;
  Expr step;
  Steps body;
  /// Its iterations are blocks of the grid, which share nothing.
  bool walks_grid = false;
};

struct Branch {
  Expr condition;
  Steps body;
};

/// Instructions of one pipe, in loops and branches too, of which none touches a byte that another writes.
/// They need no barrier between them.
struct Together {
  Steps body;
};

/// Sets bits 48 and 50 of a core's CTRL register. Off lets NaN and infinity through, and a
/// program starts so. On, results saturate, and only FP8 keeps its NaN.
struct Saturate {
  Core core;
  bool is_on;
};

/// A flag between two pipes of a core, or a semaphore between two cores. `from` raises it and `to` waits.
struct Signal {
  enum class Kind : std::uint8_t { raise, wait } kind;
  Agent from;
  Agent to;
  Expr id;
};

/// A pipe finishes what it has begun.
struct Drain {
  Agent agent;
};

/// Where a ring's slot changes hands. Synchronisation turns these into signals.
struct Handover {
  enum class Kind : std::uint8_t { acquire, commit, release } kind;
  int ring;
};

struct Step {
  std::variant<CubeInstruction, VectorInstruction, Define, Assign, Loop, Branch, Together, Saturate, Signal,
               Drain, Handover>
      node;
  ir::Location where;

  template <class Node>
  const Node* as() const {
    return std::get_if<Node>(&node);
  }
  template <class Node>
  Node* as() {
    return std::get_if<Node>(&node);
  }
};

/// Areas in two copies, so that one pipe fills one while another reads the other.
struct Ring {
  Agent filler;
  Agent reader;
  Expr slot;
};

/// What the kernel needs of an array. One that falls short at launch is replaced by a copy, which is copied
/// back if the kernel writes it.
struct Staging {
  Buffer array;
  /// In bytes, divides the address and every stride but the unit axis's.
  int alignment;
  /// Zeros follow each run along the unit axis, up to a multiple of the alignment.
  bool pads = false;
};

struct Program {
  /// The source of its name, arrays and grid.
  ir::Kernel kernel;
  /// The launch has `num_blocks` blocks, an expression of the arrays' sizes and `kernel.num_cores`, which may
  /// be zero. The body reads that count as `block_count`, and its own number as `block_index`.
  Expr num_blocks;
  Expr block_count;
  Expr block_index;
  Steps body;
  std::vector<Ring> rings;
  std::vector<Staging> stagings;
};

/// Null for a step that holds none.
const Steps* body_of(const Step& step);
Steps* body_of(Step& step);
void append(Steps& steps, Steps more);
/// Visits every step, each before those nested in it.
void walk(const Steps& steps, const std::function<void(const Step&)>& visitor);
/// Of an instruction; other steps have none.
std::optional<Effects> effects_of(const Step& step);
/// Those of nested instructions too.
std::vector<Effects> all_effects(const Step& step);
/// In the order of first use.
std::vector<AreaPtr> areas_of(const Steps& steps);
/// Whether a core has an instruction among these. Where both have, the second vector core of a block rests.
bool has_work(const Steps& steps, Core core);

std::string to_string(const Program& program);

}  // namespace microtile::ascend
