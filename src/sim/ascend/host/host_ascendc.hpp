// Twins of AscendC's tensors, system calls and synchronisation.
#define __cube__
#define __vector__
#define __mix__(cubes, vectors)
#define GM_ADDR uint8_t*
#define ASCEND_IS_AIC (::simulated::is_cube_core())
#define ASCEND_IS_AIV (!::simulated::is_cube_core())

using fp8_e4m3fn_t = float8_e4m3_t;
using fp8_e5m2_t = float8_e5m2_t;
using fp8_e8m0_t = float8_e8m0_t;
using fp4x2_e2m1_t = float4_e2m1x2_t;

namespace simulated {
constexpr const char* kTarget = "ascend950";
}

namespace AscendC {

// Numbered as Space is.
enum class TPosition { A1 = 0, B1 = 0, C1 = 0, A2 = 1, B2 = 2, CO1 = 5, VECIN = 7, VECOUT = 7, VECCALC = 7 };

// Counts and offsets of FP4 are nibbles.
template <class T>
struct LocalTensor {
  LocalTensor(TPosition position, uint32_t address, uint32_t count)
      : at{simulated::Space(position), simulated::element_of<T>, address,
           address + simulated::Size(count) * simulated::bits_of<T> / 8} {}

  LocalTensor operator[](uint32_t offset) const {
    LocalTensor rest = *this;
    rest.at.address += simulated::Size(offset) * simulated::bits_of<T> / 8;
    return rest;
  }
  T GetValue(uint32_t index, MT_LINE) const {
    return simulated::from_bits<T>(simulated::calls->read_scalar(line, (*this)[index].at));
  }
  void SetValue(uint32_t index, T value, MT_LINE) const {
    simulated::calls->write_scalar(line, (*this)[index].at, simulated::bits_in(value));
  }

  simulated::Operand at;
};

template <class T>
struct GlobalTensor {
  void SetGlobalBuffer(T* pointer) { at = simulated::in_global(pointer); }

  GlobalTensor operator[](uint64_t offset) const {
    return {simulated::advanced(at, simulated::bits_of<T> == 4 ? offset / 2 : offset * sizeof(T))};
  }
  T GetValue(uint64_t index, MT_LINE) const {
    return simulated::from_bits<T>(simulated::calls->read_scalar(line, (*this)[index].at));
  }

  simulated::Operand at{simulated::Space::global};
};

inline void InitSocState(MT_LINE) {
  using namespace simulated::ctrl;
  set_ctrl((get_ctrl(line) & 1ULL << kPassesSpecials) | 1ULL << kGlobalModes, line);
}

template <int8_t First, int8_t Last>
void SetCtrlSpr(int64_t value, MT_LINE) {
  static_assert(First == Last && (First == 48 || First == 50 || First == 59 || First == 60),
                "only these bits have a model");
  simulated::calls->check_field(line, "a bit of CTRL", value, 0, 1);
  simulated::set_control(line, First, 1, value);
}

// Each vector core of a mixed kernel has a number of its own.
inline int64_t GetBlockIdx(MT_LINE) {
  const bool is_paired = simulated::kernel_kind == simulated::KernelKind::mixed && !simulated::is_cube_core();
  return is_paired ? 2 * get_block_idx(line) + get_subblockid(line) : get_block_idx(line);
}
inline int64_t GetSubBlockIdx(MT_LINE) { return get_subblockid(line); }
inline int64_t GetBlockNum(MT_LINE) { return get_block_num(line); }
inline void Trap(MT_LINE) { trap(line); }

// The pairs of pipes that the 950 has flags for.
#define MT_EVENTS(a, b) a##_##b = 8 * PIPE_##a + PIPE_##b, b##_##a = 8 * PIPE_##b + PIPE_##a
enum class HardEvent : uint8_t {
  MT_EVENTS(MTE2, MTE1),
  MT_EVENTS(MTE1, M),
  MT_EVENTS(MTE2, M),
  MT_EVENTS(M, FIX),
  MT_EVENTS(MTE2, FIX),
  MT_EVENTS(MTE1, FIX),
  MT_EVENTS(MTE2, V),
  MT_EVENTS(MTE3, V),
  MT_EVENTS(MTE2, MTE3),
  MT_EVENTS(S, V),
  MT_EVENTS(S, MTE2),
  MT_EVENTS(S, MTE3),
  M_S = 8 * PIPE_M + PIPE_S,
  FIX_S = 8 * PIPE_FIX + PIPE_S
};
#undef MT_EVENTS

namespace twin {

using namespace simulated;

inline void signal(int line, bool raises, HardEvent event, int32_t id) {
  calls->check_field(line, "the id of a flag that AscendC does not reserve", id, 0, 5);
  (raises ? calls->set_flag : calls->wait_flag)(line, Pipe(int(event) / 8), Pipe(int(event) % 8), id);
}

}  // namespace twin

template <HardEvent Event>
void SetFlag(int32_t id, MT_LINE) {
  twin::signal(line, true, Event, id);
}
template <HardEvent Event>
void WaitFlag(int32_t id, MT_LINE) {
  twin::signal(line, false, Event, id);
}
template <pipe_t Pipe>
void PipeBarrier(MT_LINE) {
  pipe_barrier(Pipe, line);
}

template <uint8_t Mode, pipe_t Pipe>
void CrossCoreSetFlag(uint16_t id, MT_LINE) {
  static_assert(Mode == 4, "only the mode between a cube core and one of its vector cores has a model");
  set_intra_block(Pipe, id, line);
}
template <uint8_t Mode, pipe_t Pipe>
void CrossCoreWaitFlag(uint16_t id, MT_LINE) {
  static_assert(Mode == 4, "only the mode between a cube core and one of its vector cores has a model");
  wait_intra_block(Pipe, id, line);
}

template <class T>
void SetAtomicAdd(MT_LINE) {
  twin::start_atomic_additions<T>(line);
}
inline void DisableDmaAtomic(MT_LINE) { set_atomic_none(line); }

template <class T>
T AtomicMax(T* address, T value, MT_LINE) {
  return atomicMax(address, value, line);
}

struct DataCopyParams {
  DataCopyParams() = default;
  DataCopyParams(uint16_t count, uint16_t length, uint16_t src_gap, uint16_t dst_gap)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}

  uint16_t blockCount = 1;
  uint16_t blockLen = 0;
  uint16_t srcStride = 0;
  uint16_t dstStride = 0;
};

template <class T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p, MT_LINE) {
  twin::require(line, src.at.space == twin::Space::ub, "illegal instruction: this DataCopy reads UB");
  twin::move_blocks(line, dst.at, src.at, p.blockCount, p.blockLen, p.srcStride, p.dstStride);
}

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& p, MT_LINE) {
  twin::move_blocks(line, dst.at, src.at, p.blockCount, p.blockLen, p.srcStride, p.dstStride);
}

template <class T>
void DataCopyL1ToUB(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p, MT_LINE) {
  twin::require(line, src.at.space == twin::Space::l1 && dst.at.space == twin::Space::ub,
                "illegal instruction: DataCopyL1ToUB moves from L1 to UB");
  twin::move_blocks(line, dst.at, src.at, p.blockCount, p.blockLen, p.srcStride, p.dstStride);
}

}  // namespace AscendC
