// What this machine can do for each target.
#include <optional>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "runtime/backend.hpp"
#include "sim/core/host_code.hpp"

namespace microtile::python {
namespace {

/// What `probe` finds missing, if anything.
template <class Probe>
std::optional<std::string> obstacle(const Probe& probe) {
  try {
    probe();
  } catch (const DeviceError& missing) {
    return missing.what();
  }
  return std::nullopt;
}

nb::dict survey(const runtime::Backend& backend) {
  nb::dict devices;
  nb::dict missing;
  if (const auto kind = backend.kind) {
    missing["device"] = obstacle([&] {
      const Platform& platform = runtime::platform(*kind);
      for (int index = 0; index < platform.count_devices(); ++index) {
        if (backend.runs_on(index))
          devices[to_string(Device{*kind, index}).c_str()] = platform.describe(index);
      }
      if (nb::len(devices) == 0) backend.check_device(0);
    });
    missing["compiler"] = obstacle(backend.toolchain);
  }
  if (hardware(backend.target) == backend.target) missing["simulator"] = obstacle(sim::host_toolchain);

  nb::dict row;
  row["name"] = name(backend.target);
  row["checked"] = backend.checked;
  row["devices"] = devices;
  row["missing"] = missing;
  return row;
}

}  // namespace

void bind_targets(nb::module_& module) {
  module.def("survey_targets", [] {
    nb::list rows;
    for (const runtime::Backend& backend : runtime::backends()) rows.append(survey(backend));
    return rows;
  });
}

}  // namespace microtile::python
