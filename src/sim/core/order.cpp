#include "sim/core/order.hpp"

#include <algorithm>

namespace microtile::sim {
namespace {

using Times = std::vector<std::uint32_t>;

void raise(Times& times, Stamp event) {
  if (event.track >= times.size()) times.resize(event.track + 1);
  times[event.track] = std::max(times[event.track], event.time);
}

void raise(Times& times, const Times& others) {
  times.resize(std::max(times.size(), others.size()));
  for (std::size_t track = 0; track < others.size(); ++track)
    times[track] = std::max(times[track], others[track]);
}

}  // namespace

void Knowledge::learn(Stamp event) {
  for (int i = 0; i < num_own_; ++i) {
    if (own_[i].track != event.track) continue;
    own_[i].time = std::max(own_[i].time, event.time);
    return;
  }
  if (num_own_ == std::ssize(own_)) {
    Times times = common_ ? *common_ : Times();
    raise(times, own_[--num_own_]);
    common_ = std::make_shared<const Times>(std::move(times));
  }
  own_[num_own_++] = event;
}

void Relay::add(Stamp event) { raise(gathered_, event); }

void Relay::add(const Knowledge& knowledge) {
  for (int i = 0; i < knowledge.num_own_; ++i) add(knowledge.own_[i]);
  if (!knowledge.common_ || std::find(added_.begin(), added_.end(), knowledge.common_) != added_.end())
    return;
  added_.push_back(knowledge.common_);
  raise(gathered_, *knowledge.common_);
}

void Relay::pass_to(Knowledge& knowledge) {
  if (gathered_.empty()) return;
  // Those who gave to the relay all end up with the same knowledge.
  const bool gave = std::find(added_.begin(), added_.end(), knowledge.common_) != added_.end();
  const Times* besides = gave ? nullptr : knowledge.common_.get();
  auto known = std::find_if(passed_.begin(), passed_.end(),
                            [&](const auto& pair) { return pair.first.get() == besides; });
  if (known == passed_.end()) {
    Times times = gathered_;
    if (besides != nullptr) raise(times, *besides);
    known = passed_.emplace(known, gave ? nullptr : knowledge.common_,
                            std::make_shared<const Times>(std::move(times)));
  }
  knowledge.common_ = known->second;
}

}  // namespace microtile::sim
