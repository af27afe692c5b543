#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/core/fault.hpp"

namespace microtile::sim {

/// Watches the fragments on one actor's stack. A register that must not be read holds a poison, and the
/// kernel reports each time that it indexes one. Whether that was to read it or to write it shows only
/// afterwards.
class RegisterFile {
 public:
  /// Quiet NaNs, so that arithmetic keeps them.
  static constexpr std::uint32_t kUnwritten = 0x7FEDA5C2;
  /// An unfinished instruction will write it.
  static constexpr std::uint32_t kLent = kUnwritten + 1;

  explicit RegisterFile(const Listing& listing) : listing_(&listing) {}

  /// Poisons a fragment, whose declaration is at `place`.
  void declare(const Place& place, void* registers, int bytes);
  void touch(const Place& place, const void* reg);
  /// The latest touch was only to take the address of `reg`, if that is what it touched.
  void excuse(const void* reg);
  /// Judges the latest touch.
  void settle();

  /// The name of the fragment that holds `reg`.
  std::string name(const void* reg) const;
  /// Where lent registers were last given away.
  Place lender;

 private:
  struct Fragment {
    const char* start;
    int bytes;
    int line;
  };

  const Listing* listing_;
  std::vector<Fragment> fragments_;
  const void* touched_ = nullptr;
  Place toucher_;
  bool was_lent_ = false;
};

}  // namespace microtile::sim
