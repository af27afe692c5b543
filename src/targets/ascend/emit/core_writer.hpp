#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_set>

#include "targets/ascend/emit/unit.hpp"

namespace microtile::ascend {

/// The word for an enumerator, of one for each.
template <class Enum>
std::string_view choose(Enum value, std::initializer_list<std::string_view> words) {
  return words.begin()[static_cast<std::size_t>(value)];
}

inline std::string_view vendor_name(Convert::Rounding rounding) {
  return choose(rounding, {"CAST_NONE", "CAST_RINT", "CAST_FLOOR", "CAST_TRUNC"});
}
inline std::string_view vendor_name(Compare::Kind kind) {
  return choose(kind, {"EQ", "NE", "LT", "LE", "GT", "GE"});
}

/// How many elements of K have one scale.
constexpr int kScaleBlock = 32;
/// How many elements fill 32 bytes.
inline int block_length(DType dtype) { return kBlockBytes * 8 / info(dtype).bits; }
/// Whether a store writes float32 in groups of 8 columns, and not of 16.
bool splits_channels(const StoreSums& store);

/// Writes the function that one core runs. A dialect supplies the calls.
class CoreWriter {
 public:
  CoreWriter(Unit& unit, Core core, Dialect dialect);
  virtual ~CoreWriter() = default;
  CoreWriter(const CoreWriter&) = delete;
  CoreWriter& operator=(const CoreWriter&) = delete;

  /// Leaves out the other core's work, and the scalars that only that needs.
  void write_body();
  std::string_view function_name() const { return core_ == Core::cube ? "cube_core" : "vector_core"; }
  bool takes(const Parameter& parameter) const;
  /// The statements of the function, once its body is written.
  virtual void append_to(Lines& function) const;
  bool computes_reals() const { return out_.computes_reals(); }

 protected:
  virtual void write(const CubeInstruction& instruction) = 0;
  virtual void write(const VectorInstruction& instruction) = 0;
  virtual void write(const Saturate& saturate) = 0;
  /// `pipe` is this core's end of it.
  virtual void write_semaphore(const Signal& signal, std::string_view pipe) = 0;
  virtual void write_flag(const Signal& signal) = 0;
  /// `pipe` may be "ALL".
  virtual void write_barrier(std::string_view pipe) = 0;
  virtual std::string read(const Global& element) = 0;

  struct Builtins {
    std::string_view block_index;
    std::string_view block_count;
    std::string_view place_in_block;
    std::string_view trap;
  };
  virtual Builtins builtins() const = 0;

  std::string type(DType dtype) const { return element_type(dtype, dialect_); }
  /// The name of an array's parameter.
  std::string use(const Buffer& array);
  std::string pointer_to(const Global& global);
  /// A hint for its name: "a_l1".
  static std::string label(const Area& area);
  /// In bytes, from the start of its area.
  static Expr offset_of(const Local& local);
  /// Of all its copies.
  static int bytes_of(const Area& area);
  Core core() const { return core_; }
  /// Whether this is a vector core of a mixed kernel, which has two in a block.
  bool shares_block() const { return is_mixed_ && core_ == Core::vector; }
  /// Declares an area at the top of the function, in the order of the addresses.
  void place(const Area& area, std::string declaration);
  /// Keeps the names that an instruction declares to itself.
  void in_own_block(const std::function<void()>& body);
  /// Has the launcher refuse arrays for which a pitch in bytes exceeds `most`.
  void limit(const Expr& pitch, std::int64_t most);
  /// Adds a line to the report, once.
  void report(const std::string& work, std::string_view call);
  void report(const CubeInstruction& instruction, std::string_view call);

  Unit& unit_;
  /// Constant views of memory, which come before the statements.
  Lines views_;
  Source out_;

 private:
  bool is_own(const Step& step) const;
  bool is_kept(const Step& step) const;
  void find_needed_variables();
  void write(const Steps& steps);
  void write_step(const Step& step);
  void write_loop(const Loop& loop);

  Core core_;
  Dialect dialect_;
  bool is_mixed_;
  std::unordered_set<const ir::ExprNode*> needed_;
  std::vector<Buffer> arrays_;
  std::multimap<std::pair<Memory, int>, std::string> places_;
  /// The only step of a branch, and whether that is being written.
  const Step* lone_step_ = nullptr;
  bool has_own_block_ = false;
  /// The values of the constants that are declared, in terms of no other.
  ir::Substitution definitions_;
};

std::unique_ptr<CoreWriter> make_writer(Unit& unit, Core core, Dialect dialect);

}  // namespace microtile::ascend
