#include "runtime/offered_binaries.hpp"

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "microtile/export.hpp"

namespace microtile {
namespace {

struct Offers {
  struct Offer {
    std::string_view binary;
    std::string_view log;
  };
  std::mutex mutex;
  std::map<std::uint64_t, Offer> by_hash;
};

Offers& offers() {
  // Never destroyed: other threads may still be launching as the process exits.
  static auto* const offers = new Offers;
  return *offers;
}

}  // namespace

void exported::offer_binary(std::uint64_t source_hash, std::string_view binary,
                            std::string_view compiler_log) {
  const std::lock_guard lock(offers().mutex);
  offers().by_hash.insert({source_hash, {binary, compiler_log}});
}

std::uint64_t runtime::source_hash(std::string_view source) { return std::hash<std::string_view>()(source); }

std::optional<Compilation> runtime::offered_binary(std::string_view source) {
  const std::uint64_t hash = source_hash(source);
  const std::lock_guard lock(offers().mutex);
  const auto found = offers().by_hash.find(hash);
  if (found == offers().by_hash.end()) return std::nullopt;
  return Compilation{std::string(found->second.binary), std::string(found->second.log)};
}

}  // namespace microtile
