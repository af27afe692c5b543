// What a simulated gfx950 kernel asks of the library besides a thread's calls. Both compile this file.
#pragma once

namespace microtile::sim::hip {

constexpr int kWaveSize = 64;

/// One lane's part of an operand. The last three are for the scaled instruction: its cbsz or blgp, its
/// op_sel, and the scale register.
struct MfmaOperand {
  const unsigned* words;
  int format;
  int byte;
  unsigned scales;
};

/// One lane's operands of an MFMA with a 16 x 16 result.
struct Mfma {
  enum class Form : unsigned char { scaled, bfloat16, float16, int8 };

  Form form;
  MfmaOperand a;
  MfmaOperand b;
  /// Read and written.
  unsigned sums[4];
};

/// Each takes the line of the call first.
struct Calls {
  /// Returns the word that `lane` gave.
  unsigned (*read_lane)(int, unsigned word, int lane);
  void (*synchronize)(int);
  /// `offset` counts from the start of LDS.
  void (*load_to_shared)(int, long long offset, unsigned long long from, int bytes, bool inside);
  void (*wait_for_loads)(int, int pending);
  void (*mfma)(int, Mfma* operands);
};

}  // namespace microtile::sim::hip
