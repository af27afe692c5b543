// Flags between the pipes of a core, semaphores between cores, and barriers.
#include "sim/ascend/machine.hpp"

namespace microtile::sim::ascend {
namespace {

constexpr int kNumFlags = 8;
/// Between the cube core and each vector core, each way.
constexpr int kNumSemaphores = 16;
constexpr std::size_t kHighestCount = 15;

Place place_of(Core& core, Pipe pipe) { return {core.block.index, core.pipe(pipe).place.actor, core.line}; }

/// Takes effect once all that the pipe was given before has finished.
void raise(PipeState& pipe, Channel& channel) {
  Relay& knowledge = channel.raises.emplace_back(Channel::Raise{pipe.place}).knowledge;
  knowledge.add(pipe.seen);
  knowledge.add(pipe.now);
}

void consume(PipeState& pipe, Channel& channel) {
  channel.raises.front().knowledge.pass_to(pipe.seen);
  channel.raises.pop_front();
}

Channel& flag_of(Core& core, Pipe from, Pipe to, Size id) {
  const Place place = place_of(core, from);
  if (place.actor == place_of(core, to).actor)
    fail(place, "illegal instruction: a flag from {} to itself", name(from));
  check_field(place, "a flag's id", id, 0, kNumFlags - 1);
  return core.flags[{from, to, id}];
}

void check_semaphore(Core& core, Pipe pipe, Size id) {
  const Place place = place_of(core, pipe);
  if (core.block.kind != KernelKind::mixed)
    fail(place, "illegal instruction: only a mixed kernel has semaphores");
  check_field(place, "a semaphore's id", id, 0, (core.is_cube() ? 2 : 1) * kNumSemaphores - 1);
}

}  // namespace

void set_flag(Core& core, Pipe from, Pipe to, Size id) {
  Channel& flag = flag_of(core, from, to, id);
  // By the order of issue, since the vendor's own kernels give one id to pair after pair.
  if (++flag.balance > 1) {
    throw Fault{
        fmt::format("raised twice: flag {} from {} to {}, with no wait between", id, name(from), name(to)),
        {{place_of(core, from), "raises it again"}, {flag.last_raise, "raises it"}}};
  }
  flag.last_raise = place_of(core, from);
  core.issue(from, [&pipe = core.pipe(from), &flag] { raise(pipe, flag); });
  core.block.advance();
}

void wait_flag(Core& core, Pipe from, Pipe to, Size id) {
  Channel& flag = flag_of(core, from, to, id);
  --flag.balance;
  core.issue(
      to, [&pipe = core.pipe(to), &flag] { consume(pipe, flag); }, &flag);
  if (to == Pipe::scalar) core.stall();
}

void set_semaphore(Core& core, Pipe pipe, Size id) {
  check_semaphore(core, pipe, id);
  std::deque<Core>& cores = core.block.cores;
  Channel& semaphore =
      core.is_cube() ? cores[kFirstVectorCore + id / kNumSemaphores].semaphores[id % kNumSemaphores]
                     : cores[kCubeCore].semaphores[(core.number - kFirstVectorCore) * kNumSemaphores + id];
  core.issue(pipe, [&state = core.pipe(pipe), &semaphore, id] {
    // Whatever the schedule, enough waits must have come before.
    if (++semaphore.num_raised > kHighestCount) {
      const std::size_t needed = semaphore.num_raised - kHighestCount;
      if (semaphore.waits.size() < needed || !state.seen.covers(semaphore.waits[needed - 1])) {
        fail(state.place, "overflow: semaphore {} counts to {}, and no wait is ordered before one more raise",
             id, kHighestCount);
      }
    }
    raise(state, semaphore);
  });
  core.block.advance();
}

void wait_semaphore(Core& core, Pipe pipe, Size id) {
  check_semaphore(core, pipe, id);
  Channel& semaphore = core.semaphores[id];
  const auto wait = [&state = core.pipe(pipe), &semaphore] {
    consume(state, semaphore);
    ++state.now.time;
    semaphore.waits.push_back(state.now);
  };
  core.issue(pipe, wait, &semaphore);
  if (pipe == Pipe::scalar) core.stall();
}

void barrier(Core& core, Pipe pipe) {
  if (pipe == Pipe::scalar) fail(place_of(core, pipe), "illegal instruction: a barrier on the scalar pipe");
  if (pipe != Pipe::all) return core.issue(pipe, [&state = core.pipe(pipe)] { state.seen.learn(state.now); });

  PipeState& scalar = core.pipe(Pipe::scalar);
  scalar.seen.learn(scalar.now);
  for (const Pipe each : core.is_cube() ? std::vector{Pipe::mte2, Pipe::mte1, Pipe::m, Pipe::fix}
                                        : std::vector{Pipe::mte2, Pipe::v, Pipe::mte3}) {
    core.issue(each, [&state = core.pipe(each), &core] { raise(state, core.barrier); });
    core.issue(
        Pipe::scalar, [&] { consume(scalar, core.barrier); }, &core.barrier);
  }
  core.block.advance();
  core.stall();
}

}  // namespace microtile::sim::ascend
