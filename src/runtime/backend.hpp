// All that the runtime knows of a target other than the CPU.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "microtile/tensor.hpp"
#include "targets/compilation.hpp"
#include "targets/module.hpp"
#include "targets/platform.hpp"

namespace microtile::runtime {

/// Generated source, with the means to run it from any thread.
class DeviceKernel {
 public:
  using Arrays = std::span<const ir::ArrayRef>;
  /// The arrays are in host memory. Throws a SimulationError at the first fault.
  using Simulation = std::function<void(Arrays arrays, int num_cores)>;

  virtual ~DeviceKernel() = default;

  virtual const Module& module() const = 0;
  /// For a target with instructions of its own: each pass on those, and the program after it.
  virtual std::span<const std::pair<std::string, std::string>> listings() const { return {}; }

  /// The module's body, with the simulator's twins of the device headers.
  virtual std::string host_source() const = 0;
  /// `binary` is the host source, compiled. This kernel must outlive the result.
  virtual Simulation load_simulation(const std::string& binary) const = 0;
};

/// One that this library builds and launches too.
class GpuKernel : public DeviceKernel {
 public:
  virtual unsigned count_blocks(Arrays arrays, int num_cores) const = 0;
  /// `binary` is the module's source, compiled. `num_blocks` is not zero.
  virtual void launch(const std::string& binary, unsigned num_blocks, Arrays arrays, int device,
                      void* stream) const = 0;
};

struct Backend {
  Target target;
  /// The strongest evidence that its code is right.
  std::string_view checked;

  /// Absent if its source is left to the user to build and launch. It then has no GpuKernels, and nothing
  /// below that concerns devices or compilers.
  std::optional<Device::Kind> kind;
  /// As in "target sm90 needs ...".
  std::string_view needs;
  bool (*runs_on)(int device);
  /// What is simulated, and what is explained without a device.
  int usual_cores;

  std::unique_ptr<const DeviceKernel> (*generate)(const ir::Kernel& verified, const PassObserver& observer);

  std::string_view source_file;
  std::string_view binary_file;
  /// The compiler's version and flags. Throws a DeviceError that says what is needed if there is no compiler.
  const std::string& (*toolchain)();
  Compilation (*compile)(const std::string& name, const std::string& source);
  /// Fills in the registers and spills that the log of a compilation gives.
  void (*read_resources)(const std::string& log, KernelReport& report);

  /// Throws a DeviceError unless the device is there and runs this target's code.
  void check_device(int device) const;
};

std::span<const Backend> backends();
/// A simulator has its hardware's.
const Backend& backend(Target target);
const Platform& platform(Device::Kind kind);

}  // namespace microtile::runtime
