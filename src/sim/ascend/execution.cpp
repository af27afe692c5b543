#include "sim/ascend/execution.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

namespace microtile::sim::ascend {
namespace {

constexpr Operation kRead{Effect::read, "reads it"};
constexpr Operation kWrite{Effect::write, "writes it"};
constexpr Operation kUpdate{Effect::update, "updates it atomically"};

template <class Word>
void widen(const std::uint8_t* bytes, Size count, std::uint32_t* lanes) {
  for (Size index = 0; index < count; ++index) {
    Word word;
    std::memcpy(&word, bytes + index * sizeof word, sizeof word);
    lanes[index] = word;
  }
}

template <class Word>
void narrow(const std::uint32_t* lanes, Size count, std::uint8_t* bytes) {
  for (Size index = 0; index < count; ++index) {
    const auto word = static_cast<Word>(lanes[index]);
    std::memcpy(bytes + index * sizeof word, &word, sizeof word);
  }
}

void unpack(const std::uint8_t* bytes, int bits, Size count, std::uint32_t* lanes) {
  if (bits == 32) return widen<std::uint32_t>(bytes, count, lanes);
  if (bits == 16) return widen<std::uint16_t>(bytes, count, lanes);
  if (bits == 8) return widen<std::uint8_t>(bytes, count, lanes);
  for (Size index = 0; index < count; ++index)
    lanes[index] = bytes[index * bits >> 3] >> (index * bits & 7) & ((1U << bits) - 1);
}

void pack(const std::uint32_t* lanes, int bits, Size count, std::uint8_t* bytes) {
  if (bits == 32) return narrow<std::uint32_t>(lanes, count, bytes);
  if (bits == 16) return narrow<std::uint16_t>(lanes, count, bytes);
  if (bits == 8) return narrow<std::uint8_t>(lanes, count, bytes);
  std::memset(bytes, 0, ceildiv(count * bits, 8));
  for (Size index = 0; index < count; ++index)
    bytes[index * bits >> 3] |= (lanes[index] & ((1U << bits) - 1)) << (index * bits & 7);
}

}  // namespace

Execution::Execution(Core& core, Pipe pipe, const Registers& registers)
    : core_(core),
      machine_(core.block.machine),
      pipe_(core.pipe(pipe)),
      registers_(registers),
      modes_(registers.control),
      follows_pipe_(pipe == Pipe::scalar || pipe == Pipe::v) {
  ++pipe_.now.time;
}

void Execution::check_operand(const Operand& operand, std::string_view role, Space space,
                              Size alignment) const {
  if (operand.space != space)
    fail(place(), "illegal instruction: {} must be in {}, not in {}", role, name(space), name(operand.space));
  check_alignment(operand, alignment);
}

void Execution::check_alignment(const Operand& operand, Size alignment) const {
  if (operand.address % alignment == 0) return;
  fail(place(), "misaligned access to {}: it must start on a multiple of {} bytes",
       operand.space == Space::global ? machine_.global.name_at(place(), operand.address)
                                      : machine_.describe(operand.space, operand.address),
       alignment);
}

void Execution::check_apart(const Operand& dst, Size dst_bytes, const Operand& src, Size src_bytes) const {
  if (dst.address >= src.address + src_bytes || src.address >= dst.address + dst_bytes) return;
  fail(place(), "illegal instruction: its result overlaps another operand in {}",
       machine_.describe(dst.space, std::max(dst.address, src.address)));
}

void Execution::check_defined(const Lanes& lanes, std::string_view use) const {
  for (Size lane = 0; lane < std::ssize(lanes.unknown); ++lane) {
    if (lanes.is_defined(lane)) continue;
    const Party user{place(), std::string(use)};
    if (lanes.origins[lane] == 0) throw Fault{"uninitialised data: no write is ordered before it", {user}};
    const Machine::FirstRead& first = machine_.first_reads[lanes.origins[lane]];
    Fault fault{fmt::format("uninitialised read of {}: no write is ordered before it",
                            machine_.name_at(first.space, first.address)),
                {user}};
    if (first.place.line != place().line)
      fault.parties.insert(fault.parties.begin(), {first.place, "reads it"});
    throw std::move(fault);
  }
}

Bytes Execution::access(const Operation& operation, const Operand& operand, Size offset, Size bytes) {
  const Access access{operation, pipe_, pipe_.now};
  const Size address = operand.address + offset;
  if (operand.space == Space::global)
    return {machine_.global.access(access, address, static_cast<int>(bytes), 1)};

  ChipMemory& memory = machine_.memory(operand.space, core_.number);
  if (address < 0 || address + bytes > std::min(operand.end, memory.capacity())) {
    const bool leaves_memory = address < 0 || address + bytes > memory.capacity();
    throw Fault{
        fmt::format("out of range: bytes {} to {} of {}, {}", address, address + bytes - 1,
                    name(operand.space),
                    leaves_memory ? fmt::format("which has {}", memory.capacity())
                                  : "past the end of " + machine_.name_at(operand.space, operand.end - 1)),
        {{place(), std::string(operation.phrase)}}};
  }
  if (const auto conflict = memory.record(access, address, bytes, follows_pipe_))
    report_conflict(access, *conflict, machine_.describe(operand.space, conflict->byte));
  return memory.at(address, bytes);
}

Bytes Execution::read(const Operand& from, Size offset, Size bytes) {
  return access(kRead, from, offset, bytes);
}
Bytes Execution::write(const Operand& to, Size offset, Size bytes) {
  return access(kWrite, to, offset, bytes);
}
Bytes Execution::update(const Operand& at, Size offset, Size bytes) {
  return access(kUpdate, at, offset, bytes);
}

Origin Execution::first_read_of(const Operand& source) {
  std::vector<Machine::FirstRead>& reads = machine_.first_reads;
  Origin& origin = machine_.origins[{place().actor, place().line, source.space, source.address}];
  if (origin == 0 && reads.size() <= std::numeric_limits<Origin>::max()) {
    origin = static_cast<Origin>(reads.size());
    reads.push_back({place(), source.space, source.address});
  }
  return origin;
}

void Execution::move(Bytes to, Bytes from, Size bytes, const Operand& source) {
  std::memmove(to.values, from.values, bytes);
  if (from.are_defined(bytes)) return to.define(bytes);
  const Origin here = first_read_of(source);
  std::memmove(to.unknown, from.unknown, bytes);
  std::transform(from.origins, from.origins + bytes, to.origins,
                 [here](Origin origin) { return origin != 0 ? origin : here; });
}

Lanes Execution::load(const Operand& from, Size offset, Size rows, Size count, Size pitch) {
  const int bits = bits_of(from.type);
  if (count * bits == 8 * pitch) count *= std::exchange(rows, 1);
  const Size bytes = ceildiv(count * bits, 8);
  Lanes lanes(rows * count);
  Origin here = 0;
  for (Size row = 0, first = 0; row < rows && count > 0; ++row, first += count) {
    const Bytes run = read(from, offset + row * pitch, bytes);
    unpack(run.values, bits, count, &lanes.codes[first]);
    if (run.are_defined(bytes)) continue;
    if (lanes.are_defined()) lanes.spoil(first, 0, 0), here = first_read_of(from);
    unpack(run.unknown, bits, count, &lanes.unknown[first]);
    for (Size index = 0; index < count; ++index) {
      const std::uint32_t unknown = lanes.unknown[first + index];
      if (unknown == 0) continue;
      const Origin origin = run.origins[(index * bits + std::countr_zero(unknown)) >> 3];
      lanes.origins[first + index] = origin != 0 ? origin : here;
    }
  }
  return lanes;
}

void Execution::store(const Operand& to, Size offset, Size rows, Size count, Size pitch, const Lanes& lanes) {
  const int bits = bits_of(to.type);
  if (count * bits == 8 * pitch) count *= std::exchange(rows, 1);
  const Size bytes = ceildiv(count * bits, 8);
  const bool is_global = to.space == Space::global;
  if (is_global && !lanes.are_defined())
    check_defined(lanes, "stores what depends on it to " + machine_.global.name_at(place(), to.address));
  for (Size row = 0, first = 0; row < rows && count > 0; ++row, first += count) {
    if (is_global && atomic_type()) {
      add_atomically(to, offset + row * pitch, std::span(lanes.codes).subspan(first, count));
      continue;
    }
    const Bytes run = write(to, offset + row * pitch, bytes);
    pack(&lanes.codes[first], bits, count, run.values);
    if (is_global) continue;
    if (lanes.are_defined()) {
      run.define(bytes);
    } else {
      pack(&lanes.unknown[first], bits, count, run.unknown);
      for (Size index = 0; index < count; ++index) {
        if (lanes.unknown[first + index] != 0)
          std::fill_n(run.origins + (index * bits >> 3), ceildiv(bits, 8), lanes.origins[first + index]);
      }
    }
    if (const int used = static_cast<int>(count * bits % 8); used != 0) {
      if (run.unknown[bytes - 1] == 0) run.origins[bytes - 1] = 0;
      run.unknown[bytes - 1] |= 0xFF << used;
    }
  }
}

std::optional<Element> Execution::atomic_type() const {
  constexpr std::array kTypes = {Element::f32, Element::f16, Element::s16,
                                 Element::s32, Element::s8,  Element::bf16};
  const Size code = static_cast<Size>(registers_.control >> ctrl::kAtomicType & 7);
  check_field("CTRL's atomic type", code, 0, std::ssize(kTypes));
  return code == 0 ? std::nullopt : std::optional(kTypes[code - 1]);
}

void Execution::add_atomically(const Operand& to, Size offset, std::span<const std::uint32_t> codes) {
  const Element type = *atomic_type();
  if (type != to.type)
    fail(place(), "illegal instruction: a store of {} while atomic additions of {} are on", name(to.type),
         name(type));
  const int bits = bits_of(type);
  const Size count = std::ssize(codes);
  std::uint8_t* memory = update(to, offset, count * bits / 8).values;
  std::vector<std::uint32_t> sums(count);
  unpack(memory, bits, count, sums.data());
  if (is_float(type)) {
    std::vector<float> values = to_floats(type, sums);
    const std::vector<float> terms = to_floats(type, codes);
    std::transform(values.begin(), values.end(), terms.begin(), values.begin(), std::plus());
    from_floats(type, values, Rounding::nearest_even, modes_, sums);
  } else {
    std::transform(sums.begin(), sums.end(), codes.begin(), sums.begin(), std::plus());
  }
  pack(sums.data(), bits, count, memory);
}

}  // namespace microtile::sim::ascend
