#pragma once

#include <string>
#include <vector>

#include "targets/simt/emitter.hpp"

namespace microtile::simt {

/// Whether `count` elements from `start` on are known to begin and end between bytes, as an Access must.
bool is_whole_bytes(const ir::Buffer& buffer, const std::vector<ir::Expr>& start, int count);
/// An expression for any load of an array or a shared tile.
std::string read_element(Emitter& emitter, const ir::Expr& load);

/// One thread's access to `count` consecutive elements along the last axis of an array or a shared tile. It
/// is cut into equal pieces, each as wide as alignment allows and wholly inside or outside the array.
class Access {
 public:
  Access(Emitter& emitter, ir::Buffer buffer, std::vector<ir::Expr> start, int count);

  /// The C++ type that holds the elements.
  std::string run_type() const;
  /// Fills `run` from its byte `first` on.
  void load(const std::string& run, const ir::Expr& first = 0) const;
  /// A store to an array is also dropped where `when`, if defined, is false.
  void store(const std::string& run, const ir::Expr& when = {}) const;
  /// An expression for a single element, or for one byte of packed ones.
  std::string read(int byte = 0) const;
  void update_atomically(ir::Update update, const std::string& value) const;

  /// The bytes that one instruction moves.
  int width() const { return width_; }
  /// Copies from an array to a shared tile without waiting; both widths are 4 or more.
  void copy_async(const Access& to) const;

  /// The address of a byte of the run, and whether that lies within the array.
  std::string pointer(const ir::Expr& byte) const;
  std::string inside(const ir::Expr& byte) const;

 private:
  /// The position along the last axis, in units, of a byte of the run.
  ir::Expr unit_at(const ir::Expr& byte) const;
  bool is_global() const { return buffer_->space == ir::Space::global; }
  std::string constness() const;

  Emitter& emitter_;
  ir::Buffer buffer_;
  std::vector<ir::Expr> start_;
  int count_;
  int bits_;
  int unit_bytes_;
  int run_bytes_;
  int piece_bytes_;
  int width_;
};

}  // namespace microtile::simt
