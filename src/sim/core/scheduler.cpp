#include "sim/core/scheduler.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <deque>
#include <numeric>

#include "microtile/error.hpp"
#include "sim/core/fault.hpp"

namespace microtile::sim {

std::uint64_t seed_from_environment() {
  const char* value = std::getenv("MICROTILE_SIM_SEED");
  const std::string_view text = value != nullptr && *value != '\0' ? value : "0";
  std::uint64_t seed = 0;
  const auto read = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (read.ec != std::errc() || read.ptr != text.data() + text.size()) {
    throw ValueError(fmt::format("MICROTILE_SIM_SEED must be an integer from 0 to 2^64 - 1, got '{}'", text));
  }
  return seed;
}

Scheduler::Tour Scheduler::plan_tour(std::uint32_t count) {
  Tour tour{random_() % count, random_() % count};
  while (std::gcd(tour.step, count) != 1) ++tour.step;
  return tour;
}

void Scheduler::run(std::span<Actor* const> actors, int team_size, void (*body)()) {
  // Mapping a stack costs more than most actors' work.
  thread_local std::deque<Fibre> fibres;
  while (fibres.size() < actors.size()) fibres.emplace_back(static_cast<int>(fibres.size()));

  num_tracks_ = actors.size();
  team_size_ = team_size;
  ready_.assign((actors.size() + team_size - 1) / team_size, {});
  ready_teams_.clear();
  reasons_.assign(actors.size(), {});
  for (Actor* actor : actors) {
    fibres[actor->place.actor].start(body);
    make_ready(actor);
  }

  Waiters turn;
  while (!ready_teams_.empty()) {
    std::swap(ready_teams_[random_() % ready_teams_.size()], ready_teams_.back());
    turn.clear();
    turn.swap(ready_[ready_teams_.back()]);
    ready_teams_.pop_back();
    if (random_() % 2 == 0) std::reverse(turn.begin(), turn.end());
    for (Actor* actor : turn) {
      running_ = actor;
      fibre_ = &fibres[actor->place.actor];
      fibre_->resume();
      running_ = nullptr;
      if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    }
  }
  check_all_finished(actors);
}

void Scheduler::pause() { fibre_->pause(); }

void Scheduler::make_ready(Actor* actor) {
  const int team = actor->place.actor / team_size_;
  if (ready_[team].empty()) ready_teams_.push_back(team);
  ready_[team].push_back(actor);
  reasons_[actor->place.actor] = {};
}

void Scheduler::wake(Waiters& waiters) {
  for (Actor* actor : waiters) make_ready(actor);
  waiters.clear();
}

void Scheduler::check_all_finished(std::span<Actor* const> actors) const {
  std::vector<Party> stuck;
  for (const Actor* actor : actors) {
    const Reason& reason = reasons_[actor->place.actor];
    if (reason.describe == nullptr) continue;
    std::string part = "waiting for " + reason.describe(reason.awaited);
    Party* last = stuck.empty() ? nullptr : &stuck.back();
    if (last != nullptr && last->place.actor + last->count == actor->place.actor &&
        last->place.line == actor->place.line && last->part == part) {
      ++last->count;
    } else {
      stuck.push_back({actor->place, std::move(part)});
    }
  }
  if (!stuck.empty()) throw Fault{"deadlock: all who have not finished are waiting", std::move(stuck)};
}

std::string Meeting::describe(int count, std::string_view instruction) const {
  return fmt::format("{} more of the {} that {} needs", count - std::ssize(present_), count, instruction);
}

void Meeting::check_in_step(std::string_view instruction) const {
  const Place& here = Scheduler::running()->place;
  if (present_.empty() || present_.front()->place.line == here.line) return;
  throw Fault{fmt::format("divergence: all must reach the same {}", instruction),
              {{here, "is here"}, {present_.front()->place, "is here"}}};
}

}  // namespace microtile::sim
