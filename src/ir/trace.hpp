#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/kernel.hpp"

namespace microtile::ir {

/// Runs a tile program on this thread and returns the verified kernel that it describes.
Kernel trace(std::string name, std::vector<Buffer> arguments,
             const std::function<void(std::span<const Buffer>)>& body);

/// Returns the statements that `body` writes in the tile language, so that passes can use it too.
Block build(const std::function<void()>& body);

}  // namespace microtile::ir
