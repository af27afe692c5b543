#pragma once

#include <string>
#include <vector>

#include "export/text.hpp"
#include "ir/kernel.hpp"

namespace microtile::exported {

/// The lines of a function body that traces `kernel` again. They call the language `T`, the library `mt`, and
/// each of the kernel's arguments by its entry in `arguments`.
std::vector<std::string> print_statements(const ir::Kernel& kernel, const std::vector<std::string>& arguments,
                                          Identifiers identifiers);

}  // namespace microtile::exported
