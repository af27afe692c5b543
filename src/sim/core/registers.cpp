#include "sim/core/registers.hpp"

#include <cstring>

namespace microtile::sim {
namespace {

std::uint32_t bits_of(const void* reg) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, reg, sizeof bits);
  return bits;
}

}  // namespace

void RegisterFile::declare(const Place& place, void* registers, int bytes) {
  auto* start = static_cast<char*>(registers);
  for (int at = 0; at < bytes; at += sizeof kUnwritten)
    std::memcpy(start + at, &kUnwritten, sizeof kUnwritten);
  fragments_.push_back({start, bytes, place.line});
}

void RegisterFile::touch(const Place& place, const void* reg) {
  settle();
  touched_ = reg;
  toucher_ = place;
  was_lent_ = bits_of(reg) == kLent;
}

void RegisterFile::excuse(const void* reg) {
  if (touched_ == reg) touched_ = nullptr;
}

void RegisterFile::settle() {
  const void* reg = std::exchange(touched_, nullptr);
  if (reg == nullptr) return;
  if (was_lent_) {
    throw Fault{
        fmt::format("race on {}: its registers are used before the wait for a matrix instruction", name(reg)),
        {{toucher_, "uses them"}, {lender, "has yet to receive sums in them"}}};
  }
  if (bits_of(reg) == kUnwritten)
    fail(toucher_, "uninitialised read of {}: clear or fill it first", name(reg));
}

std::string RegisterFile::name(const void* reg) const {
  for (const Fragment& fragment : fragments_) {
    if (reg < fragment.start || reg >= fragment.start + fragment.bytes) continue;
    const std::string_view declaration = listing_->text(fragment.line);
    const std::string_view last_word = declaration.substr(declaration.rfind(' ') + 1);
    return std::string(last_word.substr(0, last_word.find(';')));
  }
  return "a fragment";
}

}  // namespace microtile::sim
