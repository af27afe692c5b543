#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/core/actor.hpp"
#include "sim/core/fault.hpp"

namespace microtile::sim {

/// Atomic updates race with reads and writes, but not with each other.
enum class Effect : std::uint8_t { read, write, update };

/// One way in which an instruction touches memory.
struct Operation {
  Effect effect;
  /// As in "thread 3 reads it".
  std::string_view phrase;
  /// An engine does not see what actors have written until one of them has fenced.
  bool by_engine = false;
};

struct Access {
  const Operation& operation;
  /// What it knows of must hold all that the access conflicts with.
  const Actor& actor;
  /// The actor's own time, unless the access is asynchronous.
  Stamp stamp;
};

/// For each byte of a memory, the last write and the accesses since.
class Shadow {
 public:
  static constexpr int kCellBytes = 16;

  /// The state of kCellBytes aligned bytes; masks have a bit for each.
  struct Cell {
    /// A list of records for each effect.
    std::array<std::uint32_t, 3> lists{};
    std::uint16_t written = 0;
    /// Counts down to the next merging of repeats.
    std::int16_t patience = 0;
  };

  struct Conflict {
    int byte;
    Party other;
    /// The two are ordered, but no fence lies between them.
    bool lacks_fence;
  };

  /// Records an access to the bytes `mask` of a cell, unless it conflicts with an earlier one.
  std::optional<Conflict> add(Cell& cell, std::uint16_t mask, const Access& access);
  /// Its cells must be reset too.
  void clear();

 private:
  struct Record {
    const Operation* operation;
    Stamp stamp;
    std::uint32_t group;
    int line;
    std::uint16_t actor;
    std::uint16_t mask;
    std::uint32_t next;
  };

  void forget(std::uint32_t& list, std::uint16_t mask);
  int merge_repeats(std::uint32_t& list, std::uint32_t group);

  /// Number zero ends a list.
  std::vector<Record> records_{1};
  std::uint32_t unused_ = 0;
};

/// `element` names the conflict's byte.
[[noreturn]] void report_conflict(const Access& access, const Shadow::Conflict& conflict,
                                  const std::string& element);

}  // namespace microtile::sim
