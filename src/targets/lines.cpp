#include "targets/lines.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>

namespace microtile {

std::unordered_set<std::string> reserved_words(std::string_view more) {
  std::istringstream words(
      "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t class "
      "compl const const_cast constexpr continue decltype default delete do double dynamic_cast else enum "
      "explicit export extern false float for friend goto if inline int long mutable namespace new noexcept "
      "not not_eq nullptr operator or or_eq private protected public register reinterpret_cast return short "
      "signed sizeof static static_assert static_cast struct switch template this thread_local throw true "
      "try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor "
      "xor_eq " +
      std::string(more));
  return {std::istream_iterator<std::string>(words), {}};
}

void Lines::write(std::string_view line) {
  if (!line.empty() && line.front() != '#') text_.append(2 * depth_, ' ');
  text_.append(line).push_back('\n');
  locations_.push_back(where_);
}

void Lines::open(const std::string& head) {
  write(head.empty() ? "{" : head + " {");
  ++depth_;
}

void Lines::reopen(const std::string& head) {
  --depth_;
  open("} " + head);
}

void Lines::close() {
  --depth_;
  write("}");
}

void Lines::paste(std::string_view text) {
  while (!text.empty()) {
    const std::string_view first = text.substr(0, text.find('\n'));
    write(first);
    text.remove_prefix(std::min(first.size() + 1, text.size()));
  }
}

void Lines::append(const Lines& more) {
  paste(more.text_);
  std::copy_backward(more.locations_.begin(), more.locations_.end(), locations_.end());
}

}  // namespace microtile
