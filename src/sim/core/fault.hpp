#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/expr.hpp"
#include "sim/core/actor.hpp"

namespace microtile::sim {

/// `count` consecutive actors, and their part in a fault.
struct Party {
  Place place;
  std::string part;
  int count = 1;
};

/// Thrown by a model, in terms of the generated source. The first party is blamed.
struct Fault {
  std::string summary;
  std::vector<Party> parties;
};

template <class... Args>
[[noreturn]] void fail(const Place& place, fmt::format_string<Args...> summary, Args&&... args) {
  throw Fault{fmt::format(summary, std::forward<Args>(args)...), {{place}}};
}

/// The generated lines that a kernel runs, numbered from one.
class Listing {
 public:
  /// `body` ends `source`, and has a location for each of its lines. Both must outlive the listing.
  Listing(std::string_view source, std::string_view body, std::span<const ir::Location> locations);

  std::string_view text(int line) const;
  /// In terms of the tile program. `name` says who a party's actors are.
  std::string describe(const Fault& fault, const std::function<std::string(const Party&)>& name) const;

 private:
  std::string origin(int line) const;

  std::vector<std::string_view> lines_;
  std::span<const ir::Location> locations_;
  std::int64_t lines_before_;
};

}  // namespace microtile::sim
