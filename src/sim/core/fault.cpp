#include "sim/core/fault.hpp"

#include <algorithm>

namespace microtile::sim {

Listing::Listing(std::string_view source, std::string_view body, std::span<const ir::Location> locations)
    : locations_(locations) {
  while (!body.empty()) {
    const std::string_view line = body.substr(0, body.find('\n'));
    lines_.push_back(line.substr(std::min(line.find_first_not_of(' '), line.size())));
    body.remove_prefix(std::min(line.size() + 1, body.size()));
  }
  lines_before_ = std::count(source.begin(), source.end(), '\n') - std::ssize(lines_);
}

std::string_view Listing::text(int line) const { return lines_[std::clamp<int>(line, 1, lines_.size()) - 1]; }

std::string Listing::origin(int line) const {
  const ir::Location& where = locations_[std::clamp<int>(line, 1, locations_.size()) - 1];
  return fmt::format("{}:{}", where.file, where.line);
}

std::string Listing::describe(const Fault& fault,
                              const std::function<std::string(const Party&)>& name) const {
  constexpr std::size_t kMostParties = 12;
  constexpr std::size_t kWidestQuote = 90;
  std::string report = fmt::format("{}: {}", origin(fault.parties.front().place.line), fault.summary);
  for (const Party& party : std::span(fault.parties).first(std::min(fault.parties.size(), kMostParties))) {
    const int line = party.place.line;
    report += fmt::format("\n  {}: {}{}{}\n    {:>5} | {}{}", origin(line), name(party),
                          party.part.empty() ? "" : " ", party.part, lines_before_ + line,
                          text(line).substr(0, kWidestQuote), text(line).size() > kWidestQuote ? " ..." : "");
  }
  if (fault.parties.size() > kMostParties)
    report += fmt::format("\n  and {} more", fault.parties.size() - kMostParties);
  return report;
}

}  // namespace microtile::sim
