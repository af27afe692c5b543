// Which events happen before which.
//
// A track is a sequence of events: the steps of one thread, the phases of one barrier, the batches of one
// queue. An event is ordered before whoever knows of its time on its track, and knowledge travels only
// through synchronisation. What a check finds therefore does not depend on which thread happened to run
// first.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace microtile::sim {

/// Times start at one.
struct Stamp {
  std::uint32_t track = 0;
  std::uint32_t time = 0;
};

/// A vector clock. Threads that have synchronised share most of it, so that a barrier costs each of them a
/// constant, and not a step for every other thread.
class Knowledge {
 public:
  bool covers(Stamp event) const {
    if (common_ && event.track < common_->size() && (*common_)[event.track] >= event.time) return true;
    for (int i = 0; i < num_own_; ++i) {
      if (own_[i].track == event.track) return own_[i].time >= event.time;
    }
    return false;
  }
  void learn(Stamp event);

 private:
  friend class Relay;
  using Times = std::vector<std::uint32_t>;

  std::shared_ptr<const Times> common_;
  std::array<Stamp, 4> own_;
  int num_own_ = 0;
};

/// Gathers knowledge, and afterwards passes all of it on.
class Relay {
 public:
  void add(Stamp event);
  void add(const Knowledge& knowledge);
  void pass_to(Knowledge& knowledge);

 private:
  using Times = Knowledge::Times;
  using Shared = std::shared_ptr<const Times>;

  Times gathered_;
  std::vector<Shared> added_;
  /// What each common part has become on receiving.
  std::vector<std::pair<Shared, Shared>> passed_;
};

}  // namespace microtile::sim
