#include "sim/hip/waves.hpp"

#include <algorithm>
#include <cstring>

#include "sim/hip/mfma.hpp"

namespace microtile::sim::hip {
namespace {

constexpr int kLargestCount = 63;
constexpr Operation kLoadFrom{Effect::read, "reads it by a direct-to-LDS load"};
constexpr Operation kLoadTo{Effect::write, "writes it by a direct-to-LDS load"};

unsigned read_lane(Thread& thread, unsigned word, int lane) {
  Wave& wave = thread.wave;
  auto& words = wave.words[wave.exchanges % 2];
  words[thread.lane()] = word;
  wave.meeting.join_in_step(thread.scheduler(), kWaveSize, "shuffle", [&](auto) { ++wave.exchanges; });
  return words.at(lane);
}

/// It retires no load to LDS: those that nobody has waited for stay unknown to all.
void synchronize(Thread& thread) {
  thread.barrier.join_in_step(thread.scheduler(), thread.launch.module.report.threads, "s_barrier",
                              simt::order_all);
}

void load_to_shared(Thread& thread, long long offset, unsigned long long from, int bytes, bool inside) {
  if (!ir::contains(std::array{1, 2, 4, 12, 16}, bytes))
    fail(thread.place, "out of range: a direct-to-LDS load takes 1, 2, 4, 12 or 16 bytes a lane, got {}",
         bytes);
  simt::check_indices(thread, offset);
  Wave& wave = thread.wave;
  if (!wave.destination) wave.destination = offset;
  if (offset != *wave.destination) {
    fail(
        thread.place,
        "divergence: a direct-to-LDS load has one destination for the whole wave, got bytes {} and {} of LDS",
        *wave.destination, offset);
  }
  if (!wave.load_track) wave.load_track = thread.scheduler().new_track();
  if (!thread.loads) thread.loads.emplace(*wave.load_track);
  const Stamp stamp = thread.loads->issue(thread.place.line);
  thread.loads->commit();
  // Twelve bytes leave a hole of four.
  const int stride = bytes <= 4 ? 4 : 16;
  std::uint8_t* to = thread.shared.access({kLoadTo, thread, stamp},
                                          offset + std::int64_t{thread.lane()} * stride, bytes, stride);
  if (inside) {
    std::memcpy(to, simt::reach_global(thread, kLoadFrom, stamp, from, bytes, std::min(bytes, 4)), bytes);
  } else {
    std::memset(to, 0, bytes);
  }
  wave.meeting.join_in_step(thread.scheduler(), kWaveSize, "direct-to-LDS load",
                            [&](auto) { wave.destination.reset(); });
}

/// The hardware counts ordinary accesses too, which only makes a wait longer. The compiler may move or merge
/// those, so a kernel cannot rely on them.
void wait_for_loads(Thread& thread, int pending) {
  if (pending < 0 || pending > kLargestCount)
    fail(thread.place, "out of range: vmcnt counts from 0 to {}, got {}", kLargestCount, pending);
  if (thread.loads) thread.loads->wait(thread, pending);
}

void mfma(Thread& thread, Mfma* operands) {
  thread.registers.settle();
  Wave& wave = thread.wave;
  wave.multiplying[thread.lane()] = operands;
  wave.meeting.join_in_step(thread.scheduler(), kWaveSize, "MFMA",
                            [&](auto) { multiply_in_wave(thread.place, wave.multiplying); });
}

}  // namespace

#define MODEL(name) .name = simt::Entry<name>::call
const Calls kCalls = {MODEL(read_lane), MODEL(synchronize), MODEL(load_to_shared), MODEL(wait_for_loads),
                      MODEL(mfma)};
#undef MODEL

void run_thread() {
  auto& thread = *static_cast<Thread*>(Scheduler::running());
  simt::run_kernel(thread);
  thread.scheduler().guard([&] {
    if (!thread.loads || thread.loads->is_idle()) return;
    fail({thread.place.group, thread.place.actor, thread.loads->last_line()},
         "missing wait: the thread ends while its direct-to-LDS load is unfinished");
  });
}

}  // namespace microtile::sim::hip
