// Compiling and launching tile programs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "microtile/language.hpp"
#include "microtile/report.hpp"
#include "microtile/tensor.hpp"

namespace microtile {

/// A tensor of rank 4 or less, or nothing for an optional operand: `x`, `{"X", x}` or `std::nullopt`.
struct Argument {
  Argument(std::nullopt_t left_out);
  Argument(Tensor tensor);
  Argument(ScaledTensor tensor);
  Argument(Fractal matrix);
  Argument(const Operand& operand);
  template <class Value>
  Argument(const std::optional<Value>& operand) : Argument(operand ? Argument(*operand) : std::nullopt) {}
  Argument(std::string_view name, Argument unnamed);

  /// Absent if the argument was left out.
  std::optional<Device> device() const;

  /// For messages and generated source. Without one, the first argument is arg0.
  std::string_view name;
  std::variant<std::monostate, Tensor, ScaledTensor, Fractal> value;
};

class CompiledKernel;

/// A tile program and the kernels that were compiled from it, which its copies share. It is traced once for
/// each signature and target, so whatever `body` captures must not change.
class Program {
 public:
  /// Receives a buffer for each argument.
  using Body = std::function<void(std::span<const language::Buffer>)>;

  /// `constants` describes in reports what the body captures, such as "tile=128x128".
  Program(std::string name, Body body, std::string constants = {});
  /// For a body that takes its buffers one by one.
  template <class Function, class = std::enable_if_t<!std::is_convertible_v<Function, Body>>>
  Program(const std::string& name, Function body, std::string constants = {})
      : Program(name, spread(name, std::function(std::move(body))), std::move(constants)) {}

  /// Compiles for these arguments, the first time, and launches. The target defaults to their device's.
  void launch(const std::vector<Argument>& arguments, std::optional<Target> target = std::nullopt,
              const Context& context = {}) const;
  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    launch({Argument(arguments)...});
  }

 private:
  friend CompiledKernel compile(const Program& program, const std::vector<Argument>& arguments,
                                Target target);

  static void check_count(const std::string& name, std::size_t expected, std::size_t given);
  template <class... Buffers>
  static Body spread(const std::string& name, std::function<void(Buffers...)> body) {
    return [name, body = std::move(body)](std::span<const language::Buffer> buffers) {
      check_count(name, sizeof...(Buffers), buffers.size());
      // A braced list is evaluated in order.
      [[maybe_unused]] auto next = buffers.begin();
      std::apply(body, std::tuple<Buffers...>{static_cast<Buffers>(*next++)...});
    };
  }

  struct State;
  std::shared_ptr<State> state_;
};

/// A program compiled for one target and one signature: each argument's type, rank, unit-stride axis and
/// alignment. Sizes and strides are run-time values. It may be launched from several threads.
class CompiledKernel {
 public:
  /// Opaque.
  struct State;

  const std::string& name() const;
  Target target() const;

  /// The program as traced; for Ascend, as descriptor instructions.
  std::string ir() const;
  /// The passes that lowered it, in order; none on the CPU.
  const std::vector<std::string>& passes() const;
  /// The program after one of `passes()`, or before them all for "traced".
  std::string ir(std::string_view after_pass) const;
  /// The generated source; empty on the CPU, which executes tile operations directly.
  const std::string& source() const;
  /// The machine code, built on first use. It needs the target's compiler but no device. A simulator's is
  /// that of the target it stands in for. Ascend has none, and throws a DeviceError.
  const std::string& binary() const;
  /// Builds the machine code to count its registers, or has a note that the target's compiler is missing.
  const KernelReport& report() const;

  /// Whether the kernel stores to any part of an argument.
  bool writes(std::size_t argument) const;

  /// Refuses arguments of another signature, or on a device that the target does not run on.
  void launch(const std::vector<Argument>& arguments, const Context& context = {}) const;
  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    launch({Argument(arguments)...});
  }

 private:
  explicit CompiledKernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Traces and lowers `program`, unless it has this kernel already. Needs no device and reads no tensor.
CompiledKernel compile(const Program& program, const std::vector<Argument>& arguments, Target target);

/// The target that runs on a device. If none does, or the device is missing, one that would on its kind.
Target default_target(Device device);

}  // namespace microtile
