#include "sim/core/shadow.hpp"

#include <algorithm>
#include <bit>
#include <unordered_set>

namespace microtile::sim {

std::optional<Shadow::Conflict> Shadow::add(Cell& cell, std::uint16_t mask, const Access& access) {
  constexpr int kLeastPatience = 512;
  constexpr int kMostPatience = 30000;
  const Effect effect = access.operation.effect;
  const Place& place = access.actor.place;
  const bool needs_fence = access.operation.by_engine && effect == Effect::read;

  for (const Effect earlier : {Effect::write, Effect::read, Effect::update}) {
    if (earlier == effect && effect != Effect::write) continue;
    for (std::uint32_t at = cell.lists[static_cast<int>(earlier)]; at != 0; at = records_[at].next) {
      const Record& record = records_[at];
      if ((record.mask & mask) == 0) continue;
      const bool is_ordered = record.group == place.group && access.actor.seen.covers(record.stamp);
      if (is_ordered &&
          (!needs_fence || record.operation->by_engine || access.actor.fenced.covers(record.stamp)))
        continue;
      return Conflict{std::countr_zero<unsigned>(record.mask & mask),
                      {{record.group, record.actor, record.line}, std::string(record.operation->phrase)},
                      is_ordered};
    }
  }

  std::uint32_t& list = cell.lists[static_cast<int>(effect)];
  if (effect == Effect::write) {
    for (std::uint32_t& each : cell.lists) forget(each, mask);
    if (cell.lists[static_cast<int>(Effect::read)] == 0) cell.patience = 0;
    cell.written |= mask;
  }
  if (Record& last = records_[list];
      last.stamp.track == access.stamp.track && last.stamp.time == access.stamp.time &&
      last.operation == &access.operation && last.group == place.group && last.line == place.line) {
    last.mask |= mask;
    return std::nullopt;
  }
  if (effect != Effect::write && --cell.patience < -kLeastPatience)
    cell.patience = static_cast<std::int16_t>(std::min(merge_repeats(list, place.group), kMostPatience));
  if (unused_ == 0) {
    unused_ = records_.size();
    records_.emplace_back();
  }
  const std::uint32_t fresh = std::exchange(unused_, records_[unused_].next);
  records_[fresh] = {&access.operation,
                     access.stamp,
                     place.group,
                     place.line,
                     static_cast<std::uint16_t>(place.actor),
                     mask,
                     list};
  list = fresh;
  return std::nullopt;
}

void Shadow::clear() {
  records_.resize(1);
  unused_ = 0;
}

void Shadow::forget(std::uint32_t& list, std::uint16_t mask) {
  for (std::uint32_t* link = &list; *link != 0;) {
    Record& record = records_[*link];
    record.mask &= ~mask;
    if (record.mask != 0) {
      link = &record.next;
    } else {
      unused_ = std::exchange(*link, std::exchange(record.next, unused_));
    }
  }
}

/// A track's latest access stands for its earlier ones. Earlier groups are ordered with nothing, so one
/// access stands for all of theirs. Returns how many are left.
int Shadow::merge_repeats(std::uint32_t& list, std::uint32_t group) {
  std::unordered_set<std::uint64_t> kept;
  for (std::uint32_t at = list; at != 0; at = records_[at].next) {
    Record& record = records_[at];
    const std::uint64_t source = record.group == group ? std::uint64_t{record.stamp.track} + 1 : 0;
    if (!kept.insert(source << kCellBytes | record.mask).second) record.mask = 0;
  }
  forget(list, 0);
  return static_cast<int>(kept.size());
}

void report_conflict(const Access& access, const Shadow::Conflict& conflict, const std::string& element) {
  const char* cause = conflict.lacks_fence ? "no fence lies between the write and the asynchronous read"
                                           : "no wait or barrier orders these accesses";
  throw Fault{fmt::format("race on {}: {}", element, cause),
              {{access.actor.place, std::string(access.operation.phrase)}, conflict.other}};
}

}  // namespace microtile::sim
