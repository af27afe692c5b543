#include "microtile/report.hpp"

#include <fmt/format.h>

namespace microtile {

std::string to_string(const KernelReport& report) {
  std::string text = report.name;
  if (!report.constants.empty()) text += fmt::format(" ({})", report.constants);
  if (report.threads != 0) {
    text += fmt::format("\n  {} threads, {} bytes of shared memory", report.threads, report.shared_bytes);
    if (report.stages > 1) text += fmt::format(", {} stages", report.stages);
    if (report.registers) text += fmt::format(", {} registers a thread", *report.registers);
    if (report.spill_bytes) text += fmt::format(", {} bytes spilled", *report.spill_bytes);
  }
  for (const std::string& instruction : report.instructions) text += "\n  " + instruction;
  for (const std::string& note : report.notes) text += "\n  note: " + note;
  return text;
}

std::string to_string(const Explanation& explanation) {
  const std::size_t count = explanation.kernels.size();
  std::string text = fmt::format("{}: {} kernel{}, {} bytes of scratch", name(explanation.target), count,
                                 count == 1 ? "" : "s", explanation.scratch_bytes);
  for (const KernelReport& kernel : explanation.kernels) text += "\n" + to_string(kernel);
  for (const std::string& note : explanation.notes) text += "\nnote: " + note;
  return text;
}

}  // namespace microtile
