// The statements of a tile program. Passes take a Kernel and return one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/buffer.hpp"
#include "ir/layout.hpp"
#include "ir/region.hpp"

namespace microtile::ir {

struct Stmt;
struct MmaInstruction;
using Block = std::vector<Stmt>;

/// Both regions have one shape. Plain to scaled quantizes by `rule`, scaled to plain dequantizes, and both
/// use the factor of a scaled buffer that has one. A block whose scale is NaN gets zero codes.
struct Copy {
  Region src;
  Region dst;
  ScaleRule rule = ScaleRule::floor;
  // Between plain types, in this order. Either scale may be absent; the second lies along the last axis.
  Expr scale;
  std::optional<Region> column_scales;
  bool relu = false;
  /// Atomically, if the destination is an array.
  bool adds = false;
  /// A matrix that the source array lacks leaves its destination as it is, instead of zero.
  bool skips_missing_layers = false;
  /// Once lowered: each split fetches a share of the rows, and delivers it to all.
  bool multicast = false;
  /// Once lowered, for the register operand of an instruction: the values are multiplied by two to this
  /// power.
  int exponent = 0;
};

/// Whether a copy does more than move and convert, or has a run-time length, or takes its axes in another
/// order than they lie in.
bool is_elaborate(const Copy& copy);
/// Between uint8 and a type of bare exponents, only the bytes make sense.
bool moves_scale_bytes(const Copy& copy);
/// Whether a copy writes at a point of its box, given its run-time lengths and missing matrices.
Expr is_copied(const Copy& copy, const std::vector<Expr>& point);

enum class Update : std::uint8_t { assign, atomic_add, atomic_max };

/// For every point `axes` of the box `shape`: dst[indices] = value. The value has the type of `dst`, a plain
/// buffer, and reads it only at `indices`.
struct Map {
  std::vector<Expr> axes;
  std::vector<int> shape;
  Buffer dst;
  std::vector<Expr> indices;
  Expr value;
  Update update = Update::assign;
  /// If defined, the points at which it is false do nothing.
  Expr condition;
  /// Which thread takes which point, once inferred. It may reach past the box. A map that touches no fragment
  /// needs none.
  std::optional<RegisterLayout> layout;
  /// Once lowered, if the value is a Lookup: a shared tile with a row of its magnitudes for each scale byte.
  Buffer products;
};

enum class ReduceOp : std::uint8_t { sum, max, min, absmax };
/// Joins two partial results.
Expr combine(ReduceOp op, const Expr& a, const Expr& b);

/// Each element of `dst` takes `run` consecutive elements of `src` along `axis`; `dst` may lack that axis if
/// one run spans it. The extremes are NaN if any element is.
struct Reduce {
  Buffer src;
  Buffer dst;
  ReduceOp op;
  int axis;
  int run;
  bool clear;
  /// Once lowered, if runs span several warps: the shared tile in which these leave their parts.
  Buffer exchange;
};

/// acc[m, n] += a[m, k] * b[n, k]. `acc` is a fragment, or one matrix of it at a constant index.
struct Mma {
  Region a;
  Region b;
  Region acc;
  bool clear = false;
  Precision precision = Precision::high;
  /// Once selected. One that reads shared memory is asynchronous. `swapped` gives `b` to the instruction's
  /// first side. If that operand is a fragment, the other's columns are in the order in which its layout
  /// presents K.
  const MmaInstruction* instruction = nullptr;
  bool swapped = false;
  /// For an instruction that applies scales, `a` and `b` are only codes, and these are parts of fragments.
  std::optional<Region> a_scales;
  std::optional<Region> b_scales;
};

/// Adds a fragment over the splits, in their order. Each of the last few receives the totals of one part.
struct SumSplits {
  Buffer fragment;
  /// If there are several parts: the axis that they cut, and how long each is but the last.
  int axis = 0;
  int length = 0;
  /// Then too, a variable for each part, which a Let that follows sets to whether this split holds it.
  std::vector<Expr> holds;
  /// Once allocated: the shared tile in which a split receives the others' terms.
  Buffer mailbox;

  int parts() const { return std::max(static_cast<int>(holds.size()), 1); }
};

struct Let {
  Expr variable;
  Expr value;
};

struct For {
  Expr variable;
  Expr start;
  Expr stop;
  Expr step;
  /// Present if the loop is pipelined; zero leaves the count to the target.
  std::optional<int> stages;
  Block body;
  /// The index in Kernel::rings of the ring that each iteration advances.
  std::optional<int> ring;
  /// The program promises that no two iterations store to one element of an array.
  bool stores_apart = false;
};

constexpr int kMostStages = 16;

struct If {
  Expr condition;
  Block body;
};

// The rest appears only in lowered kernels.

/// Who executes a statement: the thread that drives the copy engine, the threads that fill shared tiles which
/// it cannot, or the threads that hold the fragments.
enum class Role : std::uint8_t { load, stage, compute };

struct RoleBody {
  Role role;
  Block body;
};

/// A writer acquires an empty slot of a channel and commits it; a reader waits for a full one and releases
/// it. Where the computing threads are both, they share one cursor, which a commit moves on; they wait only
/// for their own loads, and barriers do the rest.
struct Signal {
  enum class Kind : std::uint8_t { acquire, commit, wait, release, release_previous };
  Kind kind;
  int channel;
  /// Executed only if this holds, when defined.
  Expr condition;
  /// For a wait by the writers themselves: how many of the latest commits may still be under way.
  int pending = 0;
};

/// Waits until at most `pending` of the latest Mma statements are unfinished.
struct MmaWait {
  int pending;
  std::vector<Buffer> accumulators;
};

/// Orders the shared-memory accesses of the computing threads.
struct Barrier {
  /// If present, it also waits until at most this many of the latest bulk stores are still reading their
  /// tiles.
  std::optional<int> pending_stores;
  /// Whether it also shows the threads' writes to the matrix unit and the copy engine.
  bool fences = false;
};

struct Stmt {
  std::variant<Copy, Map, Reduce, Mma, SumSplits, Let, For, If, RoleBody, Signal, MmaWait, Barrier> node;
  Location where;

  template <class Node>
  const Node* as() const {
    return std::get_if<Node>(&node);
  }
  template <class Node>
  Node* as() {
    return std::get_if<Node>(&node);
  }
};

/// Shared tiles that pass from role to role together.
struct Channel {
  int ring;
  std::vector<Buffer> tiles;
  std::vector<Role> writers;
  std::vector<Role> readers;
  /// Other splits write into it too, so a slot is empty only when the readers of all have released it.
  bool spans_splits = false;
};

/// The slots that the channels of one pipelined loop cycle through.
struct Ring {
  int stages;
};

struct Kernel {
  std::string name;
  Location where{};
  /// As the program sees them; absent ones are null.
  std::vector<Buffer> arguments;
  /// The plain arrays behind the arguments (for a scaled one: data, scales, factor), in the order of the
  /// ArrayRefs that a launch supplies.
  std::vector<Buffer> arrays;
  Expr num_cores;
  std::vector<Expr> grid;
  std::vector<Expr> block_indices;
  int splits = 1;
  Expr split_index;
  /// How many threads compute: a hint, or zero, until lowering settles it.
  int threads = 0;
  Block body;

  // Filled in by lowering.
  /// Why the kernel misses a faster path.
  std::vector<std::string> notes;
  std::unordered_map<const BufferNode*, RegisterLayout> register_layouts;
  std::unordered_map<const BufferNode*, SharedLayout> shared_layouts;
  std::vector<Ring> rings;
  std::vector<Channel> channels;
  /// The signals' barriers lie in shared memory after the tiles.
  int barrier_offset = 0;
  int shared_bytes = 0;
};

/// The statements nested directly in a loop, condition or role; null for any other statement.
const Block* body_of(const Stmt& stmt);
Block* body_of(Stmt& stmt);

/// The expressions that a statement itself evaluates, those of nested statements aside.
std::vector<Expr> expressions_of(const Stmt& stmt);
void edit_expressions(Stmt& stmt, const std::function<void(Expr&)>& edit);
/// A map's destination as a load, its value, and its condition if it has one.
std::vector<Expr> roots_of(const Map& map);

void append(Block& block, Block more);
/// Visits every statement, each before those nested in it.
void walk(const Block& block, const std::function<void(const Stmt&)>& visitor);
/// Replaces every statement by what `rewriter` returns for it, nested ones first.
Block rewrite(Block block, const std::function<Block(Stmt)>& rewriter);

/// The plain buffers that a statement and those nested in it touch, without repeats.
struct Accesses {
  std::vector<Buffer> reads;
  std::vector<Buffer> writes;
  bool touches(const Buffer& buffer) const;
};
Accesses accesses(const Stmt& stmt);
Accesses accesses(const Block& block);
/// Those of nested statements aside.
Accesses own_accesses(const Stmt& stmt);

/// The plain tiles that a kernel uses, in the order of first use.
std::vector<Buffer> tiles_of(const Kernel& kernel);

/// The channel that a shared tile belongs to, or null.
const Channel* channel_of(const Kernel& kernel, const Buffer& tile);

/// Whether a map's points and the elements `indices` of a tile correspond one to one, in order.
bool is_pointwise(const Map& map, const Buffer& buffer, const std::vector<Expr>& indices);
/// Whether `indices` step along their last axis, and only it, as the map steps along its own.
bool is_run(const Map& map, const std::vector<Expr>& indices);
/// How many consecutive points a thread should take so that its widest access to memory fills a vector.
int memory_run(const Map& map);

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

/// Combines lambdas into a visitor for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace microtile::ir
