// What the lowerings of the cube core and of the vector core share.
#pragma once

#include <string>
#include <unordered_map>

#include "targets/ascend/program.hpp"

namespace microtile::ascend {

/// A plain tile in UB: all its rows, those of a batch too, lie `pitch` apart, which is their length rounded
/// up to whole blocks. Types under 8 bits are packed as in global memory. What follows a row is undefined.
struct Rows {
  Local at;
  int pitch;
};

/// What a kernel spends on speed.
struct Allowance {
  /// Whether the tiles that a pipelined loop loads get two copies.
  bool has_rings;
  /// The most UB that the temporaries of one statement take.
  int scratch_bytes;
};

class Lowering {
 public:
  Lowering(Program& program, Dialect dialect, int scratch_bytes)
      : program_(program), dialect_(dialect), scratch_bytes_(scratch_bytes) {}

  /// Only PTO has TQUANT.
  Dialect dialect() const { return dialect_; }
  const ir::Kernel& kernel() const { return program_.kernel; }
  int scratch_bytes() const { return scratch_bytes_; }
  /// A number for the name of a new one.
  int count_temporary() { return temporaries_++; }

  /// Gives a tile its place on first use.
  const Rows& in_ub(const Buffer& tile);
  /// Has the launcher see to it. Every array is aligned to its element without asking.
  void require(const Staging& staging);
  /// For the report: why the kernel misses a faster path.
  void note(std::string reason);

 private:
  Program& program_;
  Dialect dialect_;
  int scratch_bytes_;
  int temporaries_ = 0;
  /// It keeps the tiles alive.
  std::unordered_map<const ir::BufferNode*, std::pair<Buffer, Rows>> ub_tiles_;
};

/// The vector core's instructions, with no synchronisation, for a Map, a Reduce, or any Copy but one between
/// scaled regions. All its tiles are in UB.
Steps lower_to_vector(const ir::Stmt& stmt, Lowering& lowering);

}  // namespace microtile::ascend
