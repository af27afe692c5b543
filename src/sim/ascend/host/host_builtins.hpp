// What the vendor's compiler itself provides, for the host compiler, and what the twins of both dialects
// share.

// A kernel only fills in descriptors, and optimising it would double the time to compile it.
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC optimize("O0")
#endif

#define __global__
#define __aicore__
#define __gm__
#define __cbuf__
#define __cc__
#define __ubuf__
// A last parameter that holds the line of the call.
#define MT_LINE int line = __builtin_LINE()

using int8_t = __INT8_TYPE__;
using int16_t = __INT16_TYPE__;
using int32_t = __INT32_TYPE__;
using int64_t = __INT64_TYPE__;
using uint8_t = __UINT8_TYPE__;
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;
using uintptr_t = __UINTPTR_TYPE__;
using size_t = __SIZE_TYPE__;

namespace simulated {

using namespace microtile::sim::ascend;

inline const Calls* calls;
extern const KernelKind kernel_kind;

// A real type that the scalar unit only moves.
template <Element Type, class Bits>
struct Code {
  Bits bits;
};

template <class T>
struct ElementOf;
template <Element Type, class Bits>
struct ElementOf<Code<Type, Bits>> {
  static constexpr Element value = Type;
};
#define MT_ELEMENT(T, name)                         \
  template <>                                       \
  struct ElementOf<T> {                             \
    static constexpr Element value = Element::name; \
  };
MT_ELEMENT(int8_t, s8)
MT_ELEMENT(uint8_t, u8)
MT_ELEMENT(int16_t, s16)
MT_ELEMENT(uint16_t, u16)
MT_ELEMENT(int32_t, s32)
MT_ELEMENT(uint32_t, u32)
MT_ELEMENT(int64_t, s64)
MT_ELEMENT(uint64_t, s64)
MT_ELEMENT(float, f32)
#undef MT_ELEMENT

template <class T>
constexpr Element element_of = ElementOf<T>::value;
template <class T>
constexpr int bits_of = element_of<T> == Element::e2m1 ? 4 : 8 * sizeof(T);

// Sets of types, a bit for each.
using Types = unsigned;
template <class... Type>
constexpr Types set_of(Type... types) {
  return (... | (1U << int(types)));
}
template <class T>
constexpr bool is_in(Types types) {
  return (types >> int(element_of<T>) & 1) != 0;
}
constexpr Types kBytes = set_of(Element::s8, Element::u8);
constexpr Types kWideIntegers = set_of(Element::s16, Element::u16, Element::s32, Element::u32);
constexpr Types kIntegers = kBytes | kWideIntegers;
constexpr Types kSignedWords = set_of(Element::s16, Element::s32);
constexpr Types kFloats = set_of(Element::f16, Element::f32);
constexpr Types kReals = kFloats | set_of(Element::bf16);
constexpr Types kNumbers = kIntegers | kReals;
constexpr Types kMicroFloats = set_of(Element::e4m3, Element::e5m2, Element::e2m1);
constexpr Types kCubeOperands = kReals | kMicroFloats | set_of(Element::s8);

// Keeps a parameter out of deduction.
template <class T>
struct Same {
  using Type = T;
};

template <class T>
unsigned long long bits_in(T value) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}
template <class T>
T from_bits(unsigned long long bits) {
  T value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

constexpr Size kNoEnd = Size(1) << 62;

constexpr Size round_up(Size value, Size unit) { return (value + unit - 1) / unit * unit; }

inline Operand advanced(Operand operand, Size bytes) {
  operand.address += bytes;
  return operand;
}
inline Operand viewed_as(Element type, Operand operand) {
  operand.type = type;
  return operand;
}
template <class T>
Operand in_global(const T* pointer) {
  return {Space::global, element_of<T>, Size(pointer)};
}
template <class T>
Operand constant(T value) {
  return {Space::constant, element_of<T>, Size(bits_in(value))};
}

inline bool is_cube_core() { return calls->is_cube_core(0); }

template <class T>
T read_global(const T* pointer, int line) {
  return from_bits<T>(calls->read_scalar(line, in_global(pointer)));
}
template <class Pointer>
auto dereference(const void* pointer, MT_LINE) {
  return read_global(Pointer(pointer), line);
}

inline void require(int line, bool holds, const char* summary) {
  if (!holds) calls->refuse(line, summary);
}

inline void set_control(int line, int first_bit, int num_bits, unsigned long long value) {
  unsigned long long& control = calls->registers(line)->control;
  control = (control & ~(~0ULL >> (64 - num_bits) << first_bit)) | value << first_bit;
}

template <class T>
void start_atomic_additions(int line) {
  constexpr Element kTypes[] = {Element::f32, Element::f16, Element::s16,
                                Element::s32, Element::s8,  Element::bf16};
  static_assert(is_in<T>(kReals | kSignedWords | set_of(Element::s8)), "no atomic addition has this type");
  for (int index = 0; index < 6; ++index) {
    if (kTypes[index] == element_of<T>) set_control(line, ctrl::kAtomicType, 3, index + 1);
  }
}

// Between memories on the chip, where lengths and gaps count blocks.
inline void move_blocks(int line, const Operand& dst, const Operand& src, Size count, Size blocks,
                        Size src_gap, Size dst_gap) {
  calls->move_bursts(line, {dst, src, count, blocks * kBlockBytes, (blocks + dst_gap) * kBlockBytes,
                            (blocks + src_gap) * kBlockBytes});
}

}  // namespace simulated

using half = simulated::Code<simulated::Element::f16, uint16_t>;
using bfloat16_t = simulated::Code<simulated::Element::bf16, uint16_t>;
using float8_e4m3_t = simulated::Code<simulated::Element::e4m3, uint8_t>;
using float8_e5m2_t = simulated::Code<simulated::Element::e5m2, uint8_t>;
using float8_e8m0_t = simulated::Code<simulated::Element::e8m0, uint8_t>;
using float4_e2m1x2_t = simulated::Code<simulated::Element::e2m1, uint8_t>;

using QuantMode_t = simulated::QuantMode;
// In the order of Pipe.
enum pipe_t { PIPE_S, PIPE_MTE2, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_V, PIPE_MTE3, PIPE_ALL };
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

inline int64_t get_block_idx(MT_LINE) { return simulated::calls->block_index(line); }
inline int64_t get_block_num(MT_LINE) { return simulated::calls->block_count(line); }
inline int64_t get_subblockid(MT_LINE) { return simulated::calls->sub_block(line); }
// Generated code traps for nothing else.
inline void trap(MT_LINE) { simulated::calls->refuse(line, "endless loop: its step is not positive"); }

inline float sqrt(float value) { return __builtin_sqrtf(value); }

inline int64_t get_ctrl(MT_LINE) { return simulated::calls->registers(line)->control; }
inline void set_ctrl(uint64_t value, MT_LINE) { simulated::calls->registers(line)->control = value; }
inline void set_fpc(uint64_t word, MT_LINE) {
  simulated::calls->registers(line)->words = (word >> 8 & 0xFF) << 7;
}
inline uint64_t sbitset0(uint64_t word, int64_t bit) { return word & ~(1ULL << bit); }
inline uint64_t sbitset1(uint64_t word, int64_t bit) { return word | 1ULL << bit; }

inline void set_flag(pipe_t from, pipe_t to, event_t id, MT_LINE) {
  simulated::calls->set_flag(line, simulated::Pipe(from), simulated::Pipe(to), id);
}
inline void wait_flag(pipe_t from, pipe_t to, event_t id, MT_LINE) {
  simulated::calls->wait_flag(line, simulated::Pipe(from), simulated::Pipe(to), id);
}
inline void pipe_barrier(pipe_t pipe, MT_LINE) { simulated::calls->barrier(line, simulated::Pipe(pipe)); }
inline void set_intra_block(pipe_t pipe, uint64_t id, MT_LINE) {
  simulated::calls->set_semaphore(line, simulated::Pipe(pipe), id);
}
inline void wait_intra_block(pipe_t pipe, uint64_t id, MT_LINE) {
  simulated::calls->wait_semaphore(line, simulated::Pipe(pipe), id);
}

// The kind of atomic store is additions unless a kernel chooses another, and no other has a model.
inline void set_atomic_add() {}
inline void set_atomic_none(MT_LINE) { simulated::set_control(line, simulated::ctrl::kAtomicType, 3, 0); }
inline void set_atomic_f32(MT_LINE) { simulated::start_atomic_additions<float>(line); }
inline void set_atomic_f16(MT_LINE) { simulated::start_atomic_additions<half>(line); }
inline void set_atomic_bf16(MT_LINE) { simulated::start_atomic_additions<bfloat16_t>(line); }
inline void set_atomic_s32(MT_LINE) { simulated::start_atomic_additions<int32_t>(line); }
inline void set_atomic_s8(MT_LINE) { simulated::start_atomic_additions<int8_t>(line); }

template <class T>
T atomicMax(T* address, typename simulated::Same<T>::Type value, MT_LINE) {
  static_assert(simulated::is_in<T>(simulated::set_of(simulated::Element::s32, simulated::Element::u32)),
                "only these have a model");
  return simulated::calls->atomic_max(line, simulated::in_global(address), value);
}

// The host compiler calls these before arithmetic that C++ leaves undefined. Only division would trap.
extern "C" {
void __ubsan_handle_divrem_overflow(void* check, void*, void*) {
  struct Location {
    const char* file;
    int line;
  };
  simulated::calls->refuse(static_cast<Location*>(check)->line,
                           "an integer division by zero, or one that overflows");
}
void __ubsan_handle_add_overflow(void*, void*, void*) {}
void __ubsan_handle_sub_overflow(void*, void*, void*) {}
void __ubsan_handle_mul_overflow(void*, void*, void*) {}
void __ubsan_handle_negate_overflow(void*, void*) {}
}
