// The state of one work-group of a gfx950 GPU.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "sim/hip/host/wave_calls.hpp"
#include "sim/simt/thread.hpp"

namespace microtile::sim::hip {

struct Wave {
  Meeting meeting;
  /// Lanes that are through one exchange may fill in the next before the others have read it.
  std::array<std::array<unsigned, kWaveSize>, 2> words;
  int exchanges = 0;
  std::array<Mfma*, kWaveSize> multiplying;
  /// Of the load to LDS that some lanes have reached.
  std::optional<std::int64_t> destination;
  /// The track of its loads to LDS.
  std::optional<std::uint32_t> load_track;
};

struct Thread : simt::Thread {
  Thread(simt::Launch& launch, LocalMemory& shared, std::uint32_t block_index, int index, Wave& wave,
         Meeting& barrier)
      : simt::Thread(launch, shared, block_index, index), wave(wave), barrier(barrier) {}

  int lane() const { return index % kWaveSize; }

  Wave& wave;
  Meeting& barrier;
  /// Its wave's loads, each a batch. Lanes issue them together, and each learns of them at its own wait.
  std::optional<AsyncQueue> loads;
};

extern const Calls kCalls;

/// The body of each thread.
void run_thread();

}  // namespace microtile::sim::hip
