#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/expr.hpp"

namespace microtile {

/// C++'s keywords, and those among `more`, which spaces separate.
std::unordered_set<std::string> reserved_words(std::string_view more);

/// Indented C++ under construction.
class Lines {
 public:
  /// Each line stems from what `where` holds when it is written.
  explicit Lines(const ir::Location& where) : where_(where) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    write(fmt::format(format, std::forward<Args>(args)...));
  }
  /// Writes `head {`, and indents until `close`.
  void open(const std::string& head);
  void reopen(const std::string& head);
  void close();
  /// Whole lines. Here and below, the preprocessor's are not indented.
  void paste(std::string_view text);
  /// These keep their origins.
  void append(const Lines& more);

  const std::string& str() const { return text_; }
  const std::vector<ir::Location>& locations() const { return locations_; }

 private:
  void write(std::string_view line);

  const ir::Location& where_;
  std::vector<ir::Location> locations_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace microtile
