#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <utility>

#include "microtile/error.hpp"
#include "microtile/language.hpp"

namespace microtile::ir {

/// Refuses a tile program, naming its line.
template <class... Args>
[[noreturn]] void refuse(language::Location where, fmt::format_string<Args...> message, Args&&... args) {
  throw CompileError(
      fmt::format("{}:{}: {}", where.file, where.line, fmt::format(message, std::forward<Args>(args)...)));
}

/// How a message names the line that this thread is tracing; empty if it traces nothing.
std::string traced_line();

/// For the calls that are given no Location.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw CompileError(traced_line() + fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace microtile::ir
