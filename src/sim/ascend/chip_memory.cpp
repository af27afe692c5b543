#include "sim/ascend/chip_memory.hpp"

#include <algorithm>
#include <cstring>

namespace microtile::sim::ascend {

bool Bytes::are_defined(Size count) const {
  return unknown == nullptr || count == 0 ||
         (*unknown == 0 && std::memcmp(unknown, unknown + 1, count - 1) == 0);
}

void Bytes::define(Size count) const { std::memset(unknown, 0, count); }

void Bytes::spoil(Size count) const {
  std::memset(unknown, 0xFF, count);
  std::memset(origins, 0, count * sizeof(Origin));
}

ChipMemory::ChipMemory(Size capacity) : capacity_(capacity) {
  values_.reserve(capacity);
  unknown_.reserve(capacity);
  origins_.reserve(capacity);
  reset();
}

void ChipMemory::reset() {
  values_.clear();
  unknown_.clear();
  origins_.clear();
  runs_ = {{0, {}}};
}

ChipMemory::Runs::iterator ChipMemory::split(Size address) {
  const auto after = runs_.upper_bound(address);
  const auto holder = std::prev(after);
  return holder->first == address ? holder : runs_.emplace_hint(after, address, holder->second);
}

std::optional<Shadow::Conflict> ChipMemory::record(const Access& access, Size address, Size bytes,
                                                   bool follows_its_pipe) {
  const bool writes = access.operation.effect != Effect::read;
  const Record fresh{&access.operation, access.stamp, access.actor.place};
  const auto races = [&](const Record& earlier) {
    return earlier.operation != nullptr && !(follows_its_pipe && earlier.stamp.track == fresh.stamp.track) &&
           !access.actor.seen.covers(earlier.stamp);
  };
  const auto first = split(address);
  const auto last = split(address + bytes);
  for (auto run = first; run != last; ++run) {
    const auto conflict = [&](const Record& other) {
      return Shadow::Conflict{static_cast<int>(run->first),
                              {other.place, std::string(other.operation->phrase)}};
    };
    std::vector<Record>& reads = run->second.reads;
    const auto read = writes ? std::find_if(reads.begin(), reads.end(), races) : reads.end();
    if (read != reads.end()) return conflict(*read);
    if (races(run->second.write)) return conflict(run->second.write);
    if (writes) continue;
    std::erase_if(reads, [&](const Record& read) { return read.stamp.track == fresh.stamp.track; });
    reads.push_back(fresh);
  }
  if (writes && first != last) {
    runs_.erase(std::next(first), last);
    first->second.write = fresh;
    first->second.reads.clear();
  }
  return std::nullopt;
}

Bytes ChipMemory::at(Size address, Size bytes) {
  constexpr Size kGrowth = 4096;
  if (address + bytes > std::ssize(values_)) {
    const Size size = std::min(address + bytes + kGrowth, capacity_);
    values_.resize(size, 0xFF);
    unknown_.resize(size, 0xFF);
    origins_.resize(size);
  }
  return Bytes{values_.data(), unknown_.data(), origins_.data()} + address;
}

}  // namespace microtile::sim::ascend
