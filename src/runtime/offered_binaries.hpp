// Machine code that came with a program, in an exported header.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "targets/compilation.hpp"

namespace microtile::runtime {

std::uint64_t source_hash(std::string_view source);
std::optional<Compilation> offered_binary(std::string_view source);

}  // namespace microtile::runtime
