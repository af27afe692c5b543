#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "sim/ascend/host/ascend_calls.hpp"
#include "sim/core/shadow.hpp"

namespace microtile::sim::ascend {

/// Says which instruction first read an undefined byte. Zero: none has yet.
using Origin = std::uint16_t;

/// Bytes and what is known of them. Instructions run over padding all the time, so undefined bits are no
/// fault until they decide something.
struct Bytes {
  std::uint8_t* values;
  /// The undefined bits of each byte. Null in global memory, which has none.
  std::uint8_t* unknown = nullptr;
  /// Only those of bytes with undefined bits mean anything.
  Origin* origins = nullptr;

  Bytes operator+(Size offset) const { return {values + offset, unknown + offset, origins + offset}; }
  bool are_defined(Size count) const;
  void define(Size count) const;
  void spoil(Size count) const;
};

/// One of a core's memories. It keeps the accesses to runs of bytes, which are long and few here.
class ChipMemory {
 public:
  explicit ChipMemory(Size capacity);

  /// Makes every byte undefined.
  void reset();
  Size capacity() const { return capacity_; }

  /// Records an access, unless it conflicts with an earlier one. The conflict's byte is an address. Accesses
  /// on the access's own track never conflict with it if it `follows_its_pipe`.
  std::optional<Shadow::Conflict> record(const Access& access, Size address, Size bytes,
                                         bool follows_its_pipe);
  Bytes at(Size address, Size bytes);

 private:
  struct Record {
    const Operation* operation = nullptr;
    Stamp stamp;
    Place place;
  };
  /// The last write, and each pipe's latest read since.
  struct Run {
    Record write;
    std::vector<Record> reads;
  };
  /// By their first bytes.
  using Runs = std::map<Size, Run>;

  Runs::iterator split(Size address);

  Size capacity_;
  // They grow within what is reserved, so that a small kernel touches little.
  std::vector<std::uint8_t> values_;
  std::vector<std::uint8_t> unknown_;
  std::vector<Origin> origins_;
  Runs runs_;
};

}  // namespace microtile::sim::ascend
