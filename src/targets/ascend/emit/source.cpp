#include "targets/ascend/emit/source.hpp"

#include <bit>
#include <cmath>
#include <stdexcept>

#include "ir/diagnostic.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;

// What generated code uses itself, then the macros and built-in variables of the vendor's compiler.
constexpr const char* kReserved =
    "mt pto half sqrt trap stream error params mx_params cube_core vector_core get_block_idx get_block_num "
    "get_subblockid get_ctrl set_ctrl sbitset0 sbitset1 set_flag wait_flag pipe_barrier set_intra_block "
    "wait_intra_block create_cbuf_matrix copy_ubuf_to_cbuf copy_cbuf_to_ubuf copy_matrix_cc_to_gm set_fpc "
    "set_atomic_f32 set_atomic_f16 set_atomic_bf16 set_atomic_s32 set_atomic_s8 set_atomic_add "
    "set_atomic_none "
    "block_idx block_num errno linux unix stdin stdout stderr math_errhandling aicore host";

constexpr int kUnary = 11;
/// In nodes. A shorter part of an expression reads better where it stands.
constexpr int kLongPart = 6;

bool is_narrow(DType dtype) { return is_real(dtype) && dtype != DType::float32; }

std::string constant_text(const Expr& expr) {
  const std::int64_t value = expr->integer;
  switch (expr.dtype()) {
    case DType::float32:
      if (std::isnormal(expr->real) || expr->real == 0) return fmt::format("{:#}f", expr->real);
      return fmt::format("mt::bit_cast<float>({:#x}u)", std::bit_cast<std::uint32_t>(expr->real));
    case DType::boolean: return value != 0 ? "true" : "false";
    case DType::uint32: return value > 255 ? fmt::format("{:#x}u", value) : fmt::format("{}u", value);
    case DType::int32:
    case DType::int64:
      // C++ has no literal for the least number of a type.
      return value == INT32_MIN || value == INT64_MIN ? fmt::format("({} - 1)", value + 1)
                                                      : std::to_string(value);
    default: return fmt::format("{}({})", scalar_type(expr.dtype()), value);
  }
}

}  // namespace

std::string scalar_type(DType dtype) {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::float32) return "float";
  if (is_real(dtype)) return info(dtype).bits > 8 ? "uint16_t" : "uint8_t";
  return fmt::format("{}_t", name(dtype));
}

std::string element_type(DType dtype, Dialect dialect) {
  const bool is_pto = dialect == Dialect::pto;
  switch (dtype) {
    case DType::boolean: return "uint8_t";
    case DType::float16: return "half";
    case DType::bfloat16: return "bfloat16_t";
    case DType::e4m3: return is_pto ? "float8_e4m3_t" : "fp8_e4m3fn_t";
    case DType::e5m2: return is_pto ? "float8_e5m2_t" : "fp8_e5m2_t";
    case DType::e8m0: return is_pto ? "float8_e8m0_t" : "fp8_e8m0_t";
    case DType::e2m1: return is_pto ? "float4_e2m1x2_t" : "fp4x2_e2m1_t";
    case DType::fixed8: return "int8_t";
    case DType::e2m3:
    case DType::e3m2: throw std::logic_error("Ascend has no 6-bit type");
    default: return scalar_type(dtype);
  }
}

Expr quotient(const Expr& value, int divisor) {
  const auto divides = [&](int index) { return ir::known_divisor(value->args[index]) % divisor == 0; };
  const auto part = [&](int index) { return quotient(value->args[index], divisor); };
  if (value->op == Op::add && divides(0) && divides(1)) return part(0) + part(1);
  if (value->op == Op::sub && divides(0) && divides(1)) return part(0) - part(1);
  if (value->op == Op::mul && divides(1)) return value->args[0] * part(1);
  if (value->op == Op::mul && divides(0)) return part(0) * value->args[1];
  if (value->op == Op::cast && value.dtype() == DType::int64 && value->args[0].dtype() == DType::int32)
    return cast(DType::int64, part(0));
  return value / divisor;
}

Expr in_elements(const Expr& bytes, DType dtype) {
  const int bits = info(dtype).bits;
  return bits == 4 ? bytes * 2 : bits > 8 ? quotient(bytes, bits / 8) : bytes;
}

Names::Names() : taken_(reserved_words(kReserved)) {}

std::string Names::fresh(const std::string& hint) {
  std::string stem = ir::Names().fresh(hint);
  for (char& letter : stem) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  // It might hide a type.
  if (stem.ends_with("_t")) stem += '_';
  std::string name = stem;
  for (int copy = 2; !taken_.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
  return name;
}

std::string Names::in_function(const std::string& hint) {
  // It is declared before the blocks that have ended, whose own names would hide it.
  std::string name;
  do {
    name = blocks_.at(1).names.emplace_back(fresh(hint));
  } while (ended_.contains(name));
  return name;
}

std::string Names::local(const std::string& hint) { return blocks_.back().names.emplace_back(fresh(hint)); }

const std::string& Names::of(const Expr& variable) {
  std::string& name = variables_[variable.get()];
  if (name.empty()) name = local(blocks_.back().variables.emplace_back(variable)->name);
  return name;
}

const std::string& Names::of(const Buffer& array) {
  std::string& name = arrays_[array.get()];
  if (name.empty()) name = fresh(array->name);
  return name;
}

void Names::leave_block() {
  for (const std::string& name : blocks_.back().names) ended_.insert(taken_.extract(name));
  for (const Expr& variable : blocks_.back().variables) variables_.erase(variable.get());
  blocks_.pop_back();
  if (blocks_.size() == 1) ended_.clear();
}

Source::Source(Names& names, const ir::Location& where, Reader read)
    : Lines(where), names_(names), where_(where), read_(std::move(read)) {}

std::string Source::text(const Expr& expr) { return print(without_repeats(expr)); }

std::string Source::term(const Expr& expr) { return print(without_repeats(expr), precedence(Op::mul)); }

Expr Source::define(const std::string& hint, const Expr& value) {
  if (value->op == Op::constant || value->op == Op::variable) return value;
  Expr variable = ir::variable(hint, value->range, value.dtype(), ir::known_divisor(value));
  const std::string initial = text(value);
  line("const {} {} = {};", scalar_type(value.dtype()), names_.of(variable), initial);
  return variable;
}

Expr Source::shorten(const std::string& hint, const Expr& value) {
  return value->size > 2 * kLongPart ? define(hint, value) : value;
}

void Source::block(const std::string& head, const std::function<void()>& body) {
  open(head);
  names_.enter_block();
  body();
  names_.leave_block();
  close();
}

void Source::when(const Expr& condition, const std::function<void()>& body) {
  if (ir::is_constant(condition, 0)) return;
  if (ir::is_constant(condition, 1)) return body();
  block(fmt::format("if ({})", text(condition)), body);
}

void Source::repeat(const std::string& index, const Expr& count,
                    const std::function<void(const Expr&)>& body) {
  if (ir::is_constant(count, 1)) return body(0);
  const std::string stop = term(define("count", count));
  const Expr variable = ir::variable(index, {0, count->range.high - 1});
  names_.enter_block();
  block(fmt::format("for (int32_t {0} = 0; {0} < {1}; ++{0})", names_.of(variable), stop),
        [&] { body(variable); });
  names_.leave_block();
}

Expr Source::without_repeats(const Expr& expr) {
  std::unordered_map<const ir::ExprNode*, int> uses;
  std::vector<Expr> parts;
  ir::visit(expr, [&](const Expr& node) {
    for (const Expr& arg : node->args) ++uses[arg.get()];
    if (node->op == Op::load || node->size >= kLongPart) parts.push_back(node);
  });
  ir::Substitution constants;
  for (const Expr& part : parts) {
    if (uses[part.get()] > 1) constants[part.get()] = define("part", ir::substitute(part, constants));
  }
  return constants.empty() ? expr : ir::substitute(expr, std::move(constants));
}

std::string Source::print_load(const Expr& load) {
  const Buffer& array = load->buffer;
  if (!read_ || array->space != ir::Space::global)
    throw std::logic_error("a scalar cannot be read from there");
  const int bits = info(load.dtype()).bits;
  Expr inside = ir::constant(DType::boolean, 1);
  std::vector<Expr> indices;
  for (int axis = 0; axis < array.rank(); ++axis) {
    const Expr& index = indices.emplace_back(define("index", load->args[axis]));
    inside = (index->range.low >= 0 ? inside : inside && index >= 0) && index < array->shape[axis];
  }
  std::string value;
  if (bits < 8 && load.dtype() != DType::boolean) {
    const Expr bit = define("bit", cast(DType::int64, indices.back()) * bits);
    const auto read_byte = [&](const Expr& byte) {
      Expr offset = std::int64_t{0};
      for (int axis = 0; axis < array.rank(); ++axis) {
        offset = offset + ir::tiled_offset(array->tiling[axis], array->strides[axis],
                                           axis + 1 < array.rank() ? indices[axis] : byte);
      }
      return read_({array, DType::uint8, offset});
    };
    value = read_byte(bit / 8);
    if (8 % bits != 0) value = fmt::format("({} | {} << 8)", value, read_byte((bit + (bits - 1)) / 8));
    value = fmt::format("{} >> {} & {}", value, term(bit % 8), (1 << bits) - 1);
  } else {
    const bool is_code = is_narrow(load.dtype()) || load.dtype() == DType::boolean;
    value = read_(element_of(array, indices)
                      .as(!is_code   ? load.dtype()
                          : bits > 8 ? DType::uint16
                                     : DType::uint8));
  }
  const std::string guarded = fmt::format("({} ? {} : 0)", print(inside, 1), value);
  return bits < 32 ? scalar_type(load.dtype()) + guarded : guarded;
}

std::string Source::print_cast(const Expr& expr) {
  const DType from = expr->args[0].dtype();
  const DType to = expr.dtype();
  const std::string operand = print(expr->args[0]);
  if (is_narrow(from)) return fmt::format("mt::{}::decode({})", name(from), operand);
  if (is_narrow(to)) return fmt::format("{}(mt::{}::encode({}))", scalar_type(to), name(to), operand);
  if (is_real(from) && to == DType::boolean) return fmt::format("({} != 0.0f)", print(expr->args[0], kUnary));
  if (is_real(from)) return fmt::format("mt::truncate<{}>({})", scalar_type(to), operand);
  // The scalar unit converts only from signed types.
  if (is_real(to) && info(from).encoding != Encoding::signed_integer)
    return fmt::format("float(int64_t({}))", operand);
  return fmt::format("{}({})", scalar_type(to), operand);
}

std::string Source::print_reinterpret(const Expr& expr) {
  const std::string type = scalar_type(expr.dtype());
  const Expr& operand = expr->args[0];
  if (expr.dtype() == DType::float32 || operand.dtype() == DType::float32)
    return fmt::format("mt::bit_cast<{}>({})", type, print(operand));
  const int bits = info(expr.dtype()).bits;
  if (bits < 8) return fmt::format("{}({} & {})", type, print(operand, kUnary), (1 << bits) - 1);
  return fmt::format("{}({})", type, print(operand));
}

std::string Source::print_extreme(const Expr& expr) {
  if (read_) {
    const std::string first = print(expr->args[0]);
    return fmt::format("mt::{}({}, {})", spelling(expr->op), first, print(expr->args[1]));
  }
  // The host cannot call a function of the cores.
  const std::string first = print(define("part", expr->args[0]));
  const std::string second = print(define("part", expr->args[1]));
  return fmt::format("({0} {2} {1} ? {0} : {1})", first, second, expr->op == Op::min ? '<' : '>');
}

/// Where no other operand would widen an int64 constant.
std::string Source::print_typed(const Expr& expr, int outer_precedence) {
  const bool is_bare = expr->op == Op::constant && expr.dtype() == DType::int64;
  return is_bare ? fmt::format("int64_t{{{}}}", print(expr)) : print(expr, outer_precedence);
}

std::string Source::print(const Expr& expr, int outer_precedence) {
  computes_reals_ = computes_reals_ || is_real(expr.dtype());
  const auto enclosed = [&](const std::string& text, int level) {
    return level < outer_precedence ? "(" + text + ")" : text;
  };
  switch (expr->op) {
    case Op::constant: return constant_text(expr);
    case Op::variable: variables_.insert(expr.get()); return names_.of(expr);
    case Op::load: return print_load(expr);
    case Op::cast: return print_cast(expr);
    case Op::reinterpret: return print_reinterpret(expr);
    case Op::within: return print(expr->args[0], outer_precedence);
    case Op::min:
    case Op::max: return print_extreme(expr);
    case Op::select: {
      const std::string condition = print(expr->args[0], 1);
      const std::string chosen = print_typed(expr->args[1], 1);
      return enclosed(fmt::format("{} ? {} : {}", condition, chosen, print(expr->args[2], 1)), 0);
    }
    case Op::logical_not: return "!" + print(expr->args[0], kUnary);
    case Op::negate: return fmt::format("(-{})", print(expr->args[0], kUnary));
    case Op::abs:
    case Op::round:
    case Op::floor: return fmt::format("mt::{}({})", spelling(expr->op), print(expr->args[0]));
    case Op::sqrt: return fmt::format("float(sqrt({}))", print(expr->args[0]));
    case Op::rsqrt: return fmt::format("(1.0f / float(sqrt({})))", print(expr->args[0]));
    case Op::exp:
    case Op::erf:
    case Op::log:
    case Op::tanh:
      ir::refuse(where_,
                 "Ascend's scalar unit has no {}, so a bound, an origin, a condition or an integer let "
                 "cannot use it: "
                 "compute it in a Parallel, or pass the result in an argument",
                 spelling(expr->op));
    default: break;
  }
  const int level = precedence(expr->op);
  if (expr->op == Op::sub && ir::is_constant(expr->args[0], 0))
    return enclosed("-" + print(expr->args[1], kUnary), level);
  if ((expr->op == Op::less || expr->op == Op::less_equal) && expr->args[0]->op == Op::constant) {
    return enclosed(fmt::format("{} {} {}", print(expr->args[1], level + 1),
                                expr->op == Op::less ? ">" : ">=", print(expr->args[0])),
                    level);
  }
  const bool is_shift = expr->op == Op::shift_left || expr->op == Op::shift_right;
  const std::string left = is_shift ? print_typed(expr->args[0], level) : print(expr->args[0], level);
  return enclosed(fmt::format("{} {} {}", left, spelling(expr->op), print(expr->args[1], level + 1)), level);
}

}  // namespace microtile::ascend
