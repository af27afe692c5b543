// Where a compiled source enters the library: the runtime's calls, and the scalar unit's.
#include "sim/ascend/calls.hpp"

#include <cstring>
#include <limits>

#include "sim/ascend/execution.hpp"

namespace microtile::sim::ascend {
namespace {

/// A launcher and its stream. It has a fibre so that a fault can abandon it.
struct Host : Actor {
  Host(Machine& machine, const Exports& exports, const void* const* parameters)
      : Actor(0, 0), machine(machine), exports(exports), parameters(parameters) {
    place.actor = kHostActor;
  }

  Machine& machine;
  const Exports& exports;
  const void* const* parameters;
  Fibre fibre{0};
  int result = 0;
  std::exception_ptr error;

  struct Allocation {
    std::vector<std::uint8_t> storage;
    bool is_live = true;
  };
  std::map<Size, Allocation> allocations;
  /// Work is done when it is queued, but the launcher cannot know that before it synchronises.
  bool is_busy = false;

  // Of the running kernel.
  Block* block = nullptr;
  void (*kernel)(const void*) = nullptr;
  const void* arguments = nullptr;
};

thread_local Host* host = nullptr;

Core& running_core() { return host->block->cores[Scheduler::running()->place.actor]; }

/// Makes an entry of the table from a model, whose first parameter is the launcher or the running core.
template <auto Model>
struct Entry;

template <class Result, class... Args, Result (*Model)(Core&, Args...)>
struct Entry<Model> {
  /// A call from within a header belongs to the kernel's line that made the one before.
  static Result call(int line, Args... args) {
    Core& core = running_core();
    if (line > kLinesBeforeBody) core.line = line - kLinesBeforeBody;
    return host->machine.scheduler.guard([&] { return Model(core, args...); });
  }
};

template <class Result, class... Args, Result (*Model)(Host&, Args...)>
struct Entry<Model> {
  static Result call(int line, Args... args) {
    if (line > kLinesBeforeBody) host->place.line = line - kLinesBeforeBody;
    try {
      return Model(*host, args...);
    } catch (...) {
      host->error = std::current_exception();
    }
    host->fibre.pause();
    std::terminate();
  }
};

Place place_of(const Core& core) { return {core.block.index, core.number, core.line}; }
Place place_of(const Host& launcher) { return launcher.place; }

template <class Caller>
void refuse(Caller& caller, const char* summary) {
  fail(place_of(caller), "{}", summary);
}

void check_descriptor(Core& core, const char* name, Size value, Size least, Size most) {
  check_field(place_of(core), name, value, least, most);
}

// The runtime.

Size allocate(Host& launcher, Size bytes) {
  constexpr Size kAlignment = 64;
  check_field(launcher.place, "the size of an allocation", bytes, 1, std::numeric_limits<int>::max());
  // As the operations' own scratch does, it starts as NaN.
  std::vector<std::uint8_t> storage(bytes + kAlignment, 0xFF);
  const std::size_t start = -reinterpret_cast<std::uintptr_t>(storage.data()) % kAlignment;
  const auto address = static_cast<Size>(launcher.machine.global.add(
      fmt::format("staging{}", launcher.allocations.size()), std::span(storage).subspan(start, bytes)));
  launcher.allocations[address].storage = std::move(storage);
  return address;
}

void release(Host& launcher, Size address) {
  const auto found = launcher.allocations.find(address);
  if (found == launcher.allocations.end() || !std::exchange(found->second.is_live, false))
    fail(launcher.place, "out of range: it frees memory that is not allocated");
  if (launcher.is_busy) fail(launcher.place, "missing wait: it frees memory that the stream may still use");
}

void copy_rows(Host& launcher, Size dst, Size dst_pitch, Size src, Size src_pitch, Size bytes, Size rows,
               int value) {
  static constexpr Operation kRead{Effect::read, "reads it"};
  static constexpr Operation kWrite{Effect::write, "writes it"};
  check_field(launcher.place, "the length of a copy", bytes, 0, std::numeric_limits<int>::max());
  GlobalMemory& global = launcher.machine.global;
  const auto reach = [&](const Operation& operation, Size address) {
    return global.access({operation, launcher, launcher.now}, address, static_cast<int>(bytes), 1);
  };
  for (Size row = 0; row < rows && bytes > 0; ++row) {
    if (src == 0) {
      std::memset(reach(kWrite, dst + row * dst_pitch), value, bytes);
    } else {
      std::memmove(reach(kWrite, dst + row * dst_pitch), reach(kRead, src + row * src_pitch), bytes);
    }
  }
  global.forget_accesses();
  launcher.is_busy = true;
}

void finish(Core& core) {
  core.has_finished = true;
  core.block.check_progress();
}

void run_core() {
  if (running_core().has_finished) return;
  host->kernel(host->arguments);
  Entry<finish>::call(0);
}

void launch(Host& launcher, KernelKind kind, Size num_blocks, void (*kernel)(const void*),
            const void* arguments) {
  check_field(launcher.place, "the number of blocks", num_blocks, 1, 65535);
  launcher.kernel = kernel;
  launcher.arguments = arguments;
  launcher.is_busy = true;
  Machine& machine = launcher.machine;
  const Scheduler::Tour tour = machine.scheduler.plan_tour(num_blocks);
  for (Size visit = 0; visit < num_blocks; ++visit) {
    Block block(machine, kind, (tour.first + visit * tour.step) % num_blocks, num_blocks);
    launcher.block = &block;
    std::vector<Actor*> scalar_units;
    for (Core& core : block.cores) scalar_units.push_back(&core.pipe(Pipe::scalar));
    machine.scheduler.run(scalar_units, 1, run_core);
    block.check_leftovers();
  }
  launcher.block = nullptr;
  machine.global.forget_accesses();
}

void synchronize(Host& launcher) { launcher.is_busy = false; }

// The scalar unit.

bool is_cube_core(Core& core) { return core.is_cube(); }
Size block_index(Core& core) { return core.block.index; }
Size block_count(Core& core) { return core.block.count; }
Size sub_block(Core& core) { return core.is_cube() ? 0 : core.number - kFirstVectorCore; }
Registers* registers(Core& core) { return &core.registers; }

Execution access_scalar(Core& core, const Operand& operand) {
  core.pipe(Pipe::scalar).place.line = core.line;
  Execution run(core, Pipe::scalar, core.registers);
  if (operand.space != Space::global && (operand.space != Space::ub || core.is_cube()))
    fail(run.place(), "illegal instruction: this core's scalar unit cannot reach {}", name(operand.space));
  run.check_alignment(operand, ceildiv(bits_of(operand.type), 8));
  return run;
}

unsigned long long read_scalar(Core& core, Operand from) {
  Execution run = access_scalar(core, from);
  const Size bytes = ceildiv(bits_of(std::exchange(from.type, Element::u8)), 8);
  const Lanes lanes = run.load(from, 0, 1, bytes, 0);
  run.check_defined(lanes, "takes what depends on it as a scalar");
  unsigned long long bits = 0;
  for (Size byte = bytes; byte-- > 0;) bits = bits << 8 | lanes.codes[byte];
  return bits;
}

void write_scalar(Core& core, Operand to, unsigned long long bits) {
  Execution run = access_scalar(core, to);
  run.check_operand(to, "the element", Space::ub, 1);
  const Size bytes = ceildiv(bits_of(to.type), 8);
  const Bytes element = run.write(to, 0, bytes);
  std::memcpy(element.values, &bits, bytes);
  element.define(bytes);
}

unsigned atomic_max(Core& core, Operand at, unsigned bits) {
  std::uint8_t* memory = access_scalar(core, at).update(at, 0, sizeof bits).values;
  unsigned old = 0;
  std::memcpy(&old, memory, sizeof old);
  if (integer_of(old, 32, is_signed(at.type)) < integer_of(bits, 32, is_signed(at.type)))
    std::memcpy(memory, &bits, sizeof bits);
  return old;
}

/// Bursts go to the pipe that joins their memories.
template <Pipe Which, class Descriptor>
void issue(Core& core, const Descriptor& descriptor) {
  Pipe pipe = Which;
  if constexpr (std::is_same_v<Descriptor, Bursts>) pipe = pipe_of(core, descriptor);
  core.issue(pipe, [&core, pipe, descriptor, issued = core.registers] {
    Execution run(core, pipe, issued);
    execute(run, descriptor);
  });
}

}  // namespace

#define MODEL(name) .name = Entry<name>::call
const Calls kCalls = {.refuse =
                          [](int line, const char* summary) {
                            (host->block != nullptr ? Entry<refuse<Core>>::call : Entry<refuse<Host>>::call)(
                                line, summary);
                          },
                      .check_field = Entry<check_descriptor>::call,
                      MODEL(allocate),
                      MODEL(release),
                      MODEL(copy_rows),
                      MODEL(launch),
                      MODEL(synchronize),
                      MODEL(is_cube_core),
                      MODEL(block_index),
                      MODEL(block_count),
                      MODEL(sub_block),
                      MODEL(registers),
                      MODEL(read_scalar),
                      MODEL(write_scalar),
                      MODEL(atomic_max),
                      MODEL(set_flag),
                      MODEL(wait_flag),
                      MODEL(set_semaphore),
                      MODEL(wait_semaphore),
                      MODEL(barrier),
                      .move_bursts = Entry<issue<Pipe::all, Bursts>>::call,
                      .load_fractals = Entry<issue<Pipe::mte2, FractalLoad>>::call,
                      .fill_matrix = Entry<issue<Pipe::mte2, MatrixFill>>::call,
                      .load_operand = Entry<issue<Pipe::mte1, OperandLoad>>::call,
                      .multiply = Entry<issue<Pipe::m, Product>>::call,
                      .store_sums = Entry<issue<Pipe::fix, SumStore>>::call,
                      .map = Entry<issue<Pipe::v, VectorMap>>::call,
                      .reduce = Entry<issue<Pipe::v, VectorReduction>>::call,
                      .gather = Entry<issue<Pipe::v, VectorGather>>::call,
                      .quantize = Entry<issue<Pipe::v, VectorQuantization>>::call,
                      .use_scratch = Entry<issue<Pipe::v, VectorScratch>>::call};
#undef MODEL

int run_launcher(Machine& machine, const Exports& exports, std::span<const void* const> parameters) {
  Host launcher(machine, exports, parameters.data());
  host = &launcher;
  launcher.fibre.start([] { host->result = host->exports.run(host->parameters); });
  launcher.fibre.resume();
  host = nullptr;
  if (launcher.error) std::rethrow_exception(launcher.error);
  return launcher.result;
}

}  // namespace microtile::sim::ascend
