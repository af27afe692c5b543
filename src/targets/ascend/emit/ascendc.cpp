#include "targets/ascend/emit/ascendc.hpp"

#include <fmt/ranges.h>

namespace microtile::ascend {
namespace {

/// For the names of tensors: "u8", "bf16".
std::string abbreviation(DType dtype) {
  const DTypeInfo& type = info(dtype);
  if (type.bits <= 8 && !is_integer(dtype)) return std::string(type.name);
  return fmt::format("{}{}", dtype == DType::bfloat16 ? "bf" : type.name.substr(0, 1), type.bits);
}

}  // namespace

void AscendCWriter::write(const CubeInstruction& instruction) {
  std::visit([this](const auto& node) { call(node); }, instruction);
}

void AscendCWriter::write(const VectorInstruction& instruction) {
  std::visit([&](const auto& node) { call(node); }, instruction);
}

void AscendCWriter::write(const Saturate& saturate) {
  if (saturate.is_on) {
    out_.line("SetCtrlSpr<48, 48>(0);  // Results saturate,");
    out_.line("SetCtrlSpr<50, 50>(1);  // but FP8 keeps its NaN.");
  } else {
    out_.line("SetCtrlSpr<48, 48>(1);  // NaN and infinity pass.");
  }
}

void AscendCWriter::write_semaphore(const Signal& signal, std::string_view pipe) {
  out_.line("CrossCore{}Flag<4, PIPE_{}>({});", choose(signal.kind, {"Set", "Wait"}), pipe,
            out_.text(signal.id));
}

void AscendCWriter::write_flag(const Signal& signal) {
  out_.line("{}Flag<HardEvent::{}_{}>({});", choose(signal.kind, {"Set", "Wait"}), name(signal.from.pipe),
            name(signal.to.pipe), out_.text(signal.id));
}

void AscendCWriter::write_barrier(std::string_view pipe) { out_.line("PipeBarrier<PIPE_{}>();", pipe); }

std::string AscendCWriter::read(const Global& element) {
  const std::string array = whole(element);
  return fmt::format("{}.GetValue({})", array, out_.text(in_elements(element.offset, element.dtype)));
}

CoreWriter::Builtins AscendCWriter::builtins() const {
  // Both vector cores of a block are counted.
  return {.block_index = shares_block() ? "GetBlockIdx() / 2" : "GetBlockIdx()",
          .block_count = "GetBlockNum()",
          .place_in_block = "GetSubBlockIdx()",
          .trap = "Trap()"};
}

std::string AscendCWriter::whole(const Local& local) {
  const Area& area = *local.area;
  std::string& tensor = tensors_[{&area, local.dtype}];
  if (!tensor.empty()) return tensor;
  tensor = unit_.names.in_function(fmt::format("{}_{}", label(area), abbreviation(local.dtype)));
  place(area, fmt::format("LocalTensor<{}> {}(TPosition::{}, {}, {});", type(local.dtype), tensor,
                          choose(area.memory, {"A1", "A2", "B2", "CO1", "C2PIPE2GM", "VECCALC"}),
                          area.address, bytes_of(area) * 8 / info(local.dtype).bits));
  return tensor;
}

std::string AscendCWriter::whole(const Global& global) {
  std::string& tensor = tensors_[{global.array.get(), global.dtype}];
  if (!tensor.empty()) return tensor;
  tensor = unit_.names.in_function(fmt::format("{}_gm_{}", global.array->name, abbreviation(global.dtype)));
  views_.line("GlobalTensor<{}> {};", type(global.dtype), tensor);
  views_.line("{}.SetGlobalBuffer({});", tensor, pointer_to({global.array, global.dtype, 0}));
  return tensor;
}

std::string AscendCWriter::from(const std::string& tensor, const Expr& index) {
  return ir::is_constant(index, 0) ? tensor
                                   : fmt::format("{}[{}]", tensor, out_.text(out_.shorten("offset", index)));
}

std::string AscendCWriter::tensor(const Local& local) {
  return from(whole(local), in_elements(offset_of(local), local.dtype));
}

std::string AscendCWriter::tensor(const Global& global) {
  return from(whole(global), in_elements(global.offset, global.dtype));
}

void AscendCWriter::invoke(const std::string& function, std::initializer_list<Operand> operands,
                           std::string_view rest) {
  std::vector<std::string> arguments;
  for (const Operand& operand : operands) {
    const auto* local = std::get_if<Local>(&operand);
    arguments.push_back(local != nullptr ? tensor(*local) : out_.text(std::get<Expr>(operand)));
  }
  out_.line("{}({}{});", function, fmt::join(arguments, ", "), rest);
}

std::string AscendCWriter::config(std::string_view type, const std::string& name, std::string_view value) {
  const std::string declaration = fmt::format("constexpr {} {} = {{{}}};", type, name, value);
  if (!ir::contains(unit_.constants, declaration)) unit_.constants.push_back(declaration);
  return name;
}

std::string AscendCWriter::precise(const std::string& function, int units) {
  return fmt::format("{}<float, {}>", function,
                     config(function + "Config", "kPrecise" + function,
                            fmt::format("{}Algo::PRECISION_{}ULP_FTZ_FALSE", function, units)));
}

std::string AscendCWriter::shape(int rows, int columns) {
  std::string& array = shapes_[{rows, columns}];
  if (!array.empty()) return array;
  array = unit_.names.in_function(fmt::format("shape_{}x{}", rows, columns));
  views_.line("const uint32_t {}[] = {{{}, {}}};", array, rows, columns);
  return array;
}

void AscendCWriter::declare(std::string_view type, std::string_view name, Fields fields) {
  out_.line("{} {};", type, name);
  for (const auto& [field, value] : fields) out_.line("{}.{} = {};", name, field, out_.text(value));
}

void AscendCWriter::adding(std::optional<DType> dtype, const std::function<void()>& body) {
  if (dtype) out_.line("SetAtomicAdd<{}>();", type(*dtype));
  body();
  if (dtype) out_.line("DisableDmaAtomic();");
}

}  // namespace microtile::ascend
