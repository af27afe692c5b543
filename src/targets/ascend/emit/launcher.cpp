#include <fmt/ranges.h>

#include <algorithm>

#include "targets/ascend/emit/unit.hpp"

namespace microtile::ascend {
namespace {

int unit_bytes(const Buffer& array) { return std::max(array->type.bits() / 8, 1); }

/// All that the kernel needs of an array, if the array may lack any of it.
std::optional<Staging> staging_of(const Unit& unit, const Buffer& array) {
  if (!ir::contains(unit.arrays, array)) return std::nullopt;
  Staging needs{array, unit_bytes(array)};
  for (const Staging& staging : unit.program.stagings) {
    if (staging.array != array) continue;
    needs.alignment = std::max(needs.alignment, staging.alignment);
    needs.pads = needs.pads || staging.pads;
  }
  if (needs.alignment <= array->signature.alignment) return std::nullopt;
  return needs;
}

/// The arguments of `copy_in` that say where an array's bytes lie.
std::string describe_bytes(Source& out, const Buffer& array) {
  const ir::ArraySignature& signature = array->signature;
  const int last = array.rank() - 1;
  const int packed_axis = signature.fractal_turned ? last - 1 : last;
  Expr run = std::int64_t{unit_bytes(array)};
  std::vector<std::string> axes;
  for (int axis = last; axis >= 0; --axis) {
    Expr units = array->shape[axis];
    const int bits = array->type.bits();
    if (axis == packed_axis && bits < 8 && array->type != DType::boolean)
      units = (cast(DType::int64, units) * bits + 7) / 8;
    if (axis == signature.unit_axis) {
      run = run * units;
      continue;
    }
    // A tile of the layout is a run.
    const int tile = period(array->tiling[axis]);
    run = run * tile;
    const std::string count = out.text((units + (tile - 1)) / tile);
    axes.push_back(fmt::format("{{{}, &{}}}", count, out.text(array->strides[axis])));
  }
  // The rows of a group of columns stay side by side.
  if (signature.fractal_units != 0 && !signature.fractal_turned) std::swap(axes[0], axes[1]);
  axes.insert(axes.begin(), {out.text(run), std::to_string(unit_bytes(array))});
  return fmt::to_string(fmt::join(axes, ", "));
}

}  // namespace

bool stages_arrays(const Unit& unit) {
  return std::any_of(unit.arrays.begin(), unit.arrays.end(),
                     [&](const Buffer& array) { return staging_of(unit, array).has_value(); });
}

Source write_launcher(Unit& unit, const std::string& entry, const std::string& kernel,
                      const ParameterList& arguments) {
  const Program& program = unit.program;
  Source out(unit.names, unit.where);
  out.line("// Queues the kernel on `stream`. Strides count elements, or bytes for a type under 8 bits.");
  if (stages_arrays(unit)) out.line("// If it has to copy an array, it also waits for the stream.");
  open_function(out, unit.names, "extern \"C\" aclError " + entry, all_parameters(program.kernel), "uint8_t*",
                "aclrtStream stream");
  const std::string blocks = out.text(out.define("num_blocks", program.num_blocks));
  out.line("if ({} <= 0) return ACL_SUCCESS;", blocks);

  std::vector<Buffer> written;
  walk(program.body, [&](const Step& step) {
    if (const auto effects = effects_of(step)) written.push_back(effects->array_written);
  });
  std::vector<std::string> outputs;
  for (const Buffer& array : program.kernel.arrays) {
    const std::optional<Staging> needs = staging_of(unit, array);
    if (!needs) continue;
    const std::string staging = unit.names.fresh(array->name + "_staging");
    const std::string bytes = describe_bytes(out, array);
    out.line("mt::Staging {}(stream);", staging);
    out.open(fmt::format("if (aclError error = {}.copy_in({}, {{{}, {}}}, {}))", staging,
                         unit.names.of(array), needs->alignment, needs->pads, bytes));
    out.line("return error;");
    out.close();
    if (ir::contains(written, array)) outputs.push_back(staging);
  }

  if (!unit.pitch_limits.empty()) out.line("// The transfers hold no longer pitches, in bytes.");
  for (const Unit::PitchLimit& limit : unit.pitch_limits)
    out.line("if ({}) return ACL_ERROR_INVALID_PARAM;", out.text(limit.pitch > limit.most));
  write_call(out, unit.names, fmt::format("{}<<<{}, nullptr, stream>>>", kernel, blocks), arguments);
  for (const std::string& staging : outputs)
    out.line("if (aclError error = {}.copy_out()) return error;", staging);
  out.line("return ACL_SUCCESS;");
  out.close();
  return out;
}

}  // namespace microtile::ascend
