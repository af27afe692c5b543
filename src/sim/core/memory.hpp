// Memories that check each access, and then give the bytes for it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/kernel.hpp"
#include "sim/core/shadow.hpp"

namespace microtile::sim {

/// Where a kernel's tiles lie in an on-chip memory.
class TileMap {
 public:
  struct Tile {
    std::string name;
    int offset;
    int bytes;
    /// Names the element at a byte of the tile.
    std::function<std::string(int)> element;
  };

  TileMap(std::string memory, int bytes, std::vector<Tile> tiles);

  int bytes() const { return bytes_; }
  /// Which bytes of a cell belong to some tile.
  std::uint16_t used(std::int64_t cell) const { return used_[cell]; }
  /// Null between and beyond the tiles.
  const Tile* find(std::int64_t offset) const;
  std::string describe(std::int64_t offset) const;

 private:
  std::string memory_;
  int bytes_;
  std::vector<Tile> tiles_;
  std::vector<std::uint16_t> used_;
};

class LocalMemory {
 public:
  explicit LocalMemory(const TileMap& map);

  const TileMap& map() const { return *map_; }
  /// Makes every byte uninitialised.
  void reset();
  std::uint8_t* access(const Access& access, std::int64_t offset, int bytes, int alignment);

 private:
  const TileMap* map_;
  std::vector<std::uint8_t> contents_;
  std::vector<Shadow::Cell> cells_;
  Shadow shadow_;
};

/// A launch's arrays. The kernel gets made-up addresses, far apart, so that a stray one still says which
/// array it was meant for and can never reach other memory.
class GlobalMemory {
 public:
  GlobalMemory(const ir::Kernel& kernel, std::span<const ir::ArrayRef> arrays);

  /// The arrays at their made-up addresses, which are as aligned as the real ones.
  const std::vector<ir::ArrayRef>& mapped() const { return mapped_; }
  std::uint8_t* access(const Access& access, std::uint64_t address, int bytes, int alignment);
  const std::string& name_at(const Place& place, std::uint64_t address) const {
    return find(place, address).name;
  }

  /// Adds an array of bytes that may be written, and returns its made-up address.
  std::uint64_t add(std::string name, std::span<std::uint8_t> bytes);
  /// Orders all accesses so far before all that follow, as the end of a kernel does.
  void forget_accesses();

 private:
  /// One digit of an index: each of its `extent` values moves `stride` bytes, and `weight` along `axis`.
  struct Digit {
    std::int64_t extent;
    std::int64_t stride;
    int axis;
    std::int64_t weight;
  };

  struct Array {
    Array(const ir::Buffer& buffer, const ir::ArrayRef& ref);
    Array(std::string name, std::span<std::uint8_t> bytes);
    /// Takes whole steps out of an offset from `low`, the longest first, and returns the bytes left over.
    std::int64_t split(std::int64_t offset, std::array<std::int64_t, ir::kMaxRank>* indices) const;
    std::string element(std::int64_t offset) const;

    std::string name;
    std::vector<std::int64_t> shape;
    int bits;
    std::uint8_t* data;
    /// The bytes that it spans, counted from `data`.
    std::int64_t low = 0;
    std::int64_t high = 0;
    std::vector<Digit> digits;
    /// How many of the digits step over gaps, and the bytes between two gaps.
    std::size_t num_outer = 0;
    std::int64_t run = 0;
    bool is_written = false;
    /// Whether it shares memory with an array that is written. Others cannot race.
    bool is_watched = false;
  };

  static constexpr int kPageCells = 1024;
  using Page = std::array<Shadow::Cell, kPageCells>;

  const Array& find(const Place& place, std::uint64_t address) const;
  Shadow::Cell& cell_at(std::uintptr_t cell);

  std::vector<Array> arrays_;
  std::vector<ir::ArrayRef> mapped_;
  Shadow shadow_;
  /// By real address, since arguments may overlap.
  std::unordered_map<std::uintptr_t, Page> pages_;
};

}  // namespace microtile::sim
