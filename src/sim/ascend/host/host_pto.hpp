// Twins of PTO's tiles and global tensors, and of the builtins that stand in where PTO has no call.
#define AICORE

namespace simulated {
constexpr const char* kTarget = "ascend950-pto";
}

inline void create_cbuf_matrix(uint16_t* dst, int64_t word, uint32_t pattern, MT_LINE) {
  using namespace simulated;
  calls->fill_matrix(line, {{Space::l1, Element::u32, Size(dst), kNoEnd},
                            word & 0xFFFF,
                            word >> 16 & 0xFFFF,
                            word >> 32,
                            pattern});
}

inline void copy_ubuf_to_cbuf(void* dst, void* src, uint8_t, uint16_t count, uint16_t blocks,
                              uint16_t src_gap, uint16_t dst_gap, MT_LINE) {
  using namespace simulated;
  move_blocks(line, {Space::l1, Element::u8, Size(dst), kNoEnd}, {Space::ub, Element::u8, Size(src), kNoEnd},
              count, blocks, src_gap, dst_gap);
}

inline void copy_cbuf_to_ubuf(void* dst, void* src, bool vector_core, uint16_t count, uint16_t blocks,
                              uint16_t src_gap, uint16_t dst_gap, MT_LINE) {
  using namespace simulated;
  calls->check_field(line, "the vector core, of which only the first has a model,", vector_core, 0, 0);
  move_blocks(line, {Space::ub, Element::u8, Size(dst), kNoEnd}, {Space::l1, Element::u8, Size(src), kNoEnd},
              count, blocks, src_gap, dst_gap);
}

template <class D, class S>
void copy_matrix_cc_to_gm(D* dst, S* src, uint64_t sizes, uint64_t options, MT_LINE) {
  using namespace simulated;
  const auto field = [](uint64_t word, int last, int first) {
    return Size(word << (63 - last) >> (63 - last + first));
  };
  // Rows and columns would need the registers that hold their batches.
  require(line, field(options, 63, 43) == 0 && field(options, 41, 40) == 0 && field(options, 33, 30) == 0,
          "illegal instruction: only a plain NZ store has a model in this form");
  calls->store_sums(line, {in_global(dst),
                           {Space::l0c, element_of<S>, Size(src), kNoEnd},
                           SumStore::Order::nz,
                           field(sizes, 31, 16),
                           field(sizes, 15, 4),
                           field(sizes, 63, 32),
                           field(options, 15, 0),
                           QuantMode(field(options, 29, 29) << 5 | field(options, 38, 34)),
                           field(options, 39, 39) != 0,
                           field(options, 42, 42) != 0});
}

namespace pto {

constexpr int DYNAMIC = -1;

// Numbered as Space is.
enum class TileType { Mat, Left, Right, ScaleLeft, ScaleRight, Acc, Scaling, Vec };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class PadValue { Null, Zero };
enum class Layout { ND, DN, NCHW, MX_A_ND, MX_A_DN };
enum class AtomicType { AtomicNone, AtomicAdd };
enum class ReluPreMode { NoRelu, NormalRelu };

namespace twin {

using namespace simulated;

// How a tile's elements lie: without boxes, in fractals of operands or sums, or in those of scales.
enum class Order { nd, dn, nz, zn, zz, nn };

// A tile without its type, so that one function serves all. Extents of FP4 count nibbles.
struct View {
  Size bytes(Size count) const { return (count * bits + 7) / 8; }

  Operand at;
  int bits;
  Order order;
  int rows;
  int columns;
  int valid_rows;
  int valid_columns;
};

// Likewise. PTO passes shapes and strides on as int.
struct GlobalView {
  Operand at;
  Layout layout;
  int shape[5];
  int strides[5];
};

inline void assign(View& tile, Size address) {
  tile.at.address = address;
  tile.at.end = address + tile.bytes(Size(tile.rows) * tile.columns);
}

// Five numbers, of which the constructor takes the dynamic ones.
template <int64_t... Static>
struct Numbers {
  static constexpr int64_t kStatic[5] = {Static...};

  template <class... Dynamic>
  Numbers(Dynamic... dynamic) {
    static_assert(sizeof...(Dynamic) == (... + (Static == DYNAMIC)), "it takes a value for each DYNAMIC");
    const int64_t given[] = {int64_t(dynamic)..., 0};
    for (int axis = 0, next = 0; axis < 5; ++axis)
      values[axis] = kStatic[axis] == DYNAMIC ? given[next++] : kStatic[axis];
  }

  int64_t values[5];
};

}  // namespace twin

template <TileType Where, class T, int NumRows, int NumCols, BLayout Outer = BLayout::RowMajor,
          int ValidRows = NumRows, int ValidCols = NumCols, SLayout Inner = SLayout::NoneBox,
          int FractalBytes = 512, PadValue Pad = PadValue::Null>
struct Tile : twin::View {
  using DType = T;
  static constexpr TileType Loc = Where;
  static constexpr int Rows = NumRows;
  static constexpr int Cols = NumCols;
  static constexpr int ValidRow = ValidRows;
  static constexpr int ValidCol = ValidCols;
  static constexpr int SFractalSize = FractalBytes;
  static constexpr PadValue PadVal = Pad;
  static constexpr twin::Order kOrder =
      Inner == SLayout::NoneBox    ? (Outer == BLayout::RowMajor ? twin::Order::nd : twin::Order::dn)
      : Inner == SLayout::RowMajor ? (Outer == BLayout::RowMajor ? twin::Order::zz : twin::Order::nz)
                                   : (Outer == BLayout::RowMajor ? twin::Order::zn : twin::Order::nn);

  // The extent along which elements are neighbours, and what it must be a multiple of.
  static constexpr bool kAlongRows =
      Inner == SLayout::NoneBox ? Outer == BLayout::RowMajor : Inner == SLayout::RowMajor;
  static constexpr int kGroup = FractalBytes == 1024 ? 16 : FractalBytes == 32 ? 2 : 32 / sizeof(T);
  static_assert(Rows > 0 && Cols > 0 && ValidRow <= Rows && ValidCol <= Cols,
                "the valid part must lie within the tile");
  static_assert(FractalBytes == 32 || FractalBytes == 512 || FractalBytes == 1024,
                "no fractal has this size");
  static_assert((kAlongRows ? Cols : Rows) % kGroup == 0, "a tile holds whole blocks");
  static_assert(Inner == SLayout::NoneBox || FractalBytes == 32 || (kAlongRows ? Rows : Cols) % 16 == 0,
                "a tile holds whole fractals");

  Tile() : View(describe(ValidRow, ValidCol)) {}
  Tile(unsigned valid) : View(ValidRow == DYNAMIC ? describe(valid, ValidCol) : describe(ValidRow, valid)) {
    static_assert((ValidRow == DYNAMIC) != (ValidCol == DYNAMIC), "it takes a value for each DYNAMIC");
  }
  Tile(unsigned valid_rows, unsigned valid_columns) : View(describe(valid_rows, valid_columns)) {
    static_assert(ValidRow == DYNAMIC && ValidCol == DYNAMIC, "it takes a value for each DYNAMIC");
  }

  T GetValue(uint32_t index, MT_LINE) const {
    return twin::from_bits<T>(twin::calls->read_scalar(line, twin::advanced(at, index * sizeof(T))));
  }
  void SetValue(uint32_t index, T value, MT_LINE) const {
    twin::calls->write_scalar(line, twin::advanced(at, index * sizeof(T)), twin::bits_in(value));
  }

 private:
  // Until it is assigned, it ends at zero.
  static constexpr View describe(int valid_rows, int valid_columns) {
    return {{twin::Space(Where), twin::element_of<T>},
            twin::bits_of<T>,
            kOrder,
            Rows,
            Cols,
            valid_rows,
            valid_columns};
  }
};

template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileLeft =
    Tile<TileType::Left, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileRight =
    Tile<TileType::Right, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::ColMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileAcc =
    Tile<TileType::Acc, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor, 1024>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileLeftScale =
    Tile<TileType::ScaleLeft, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::RowMajor, 32>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileRightScale =
    Tile<TileType::ScaleRight, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::ColMajor, 32>;

inline void TASSIGN(twin::View& tile, uint64_t address) { twin::assign(tile, address); }

template <int64_t N0, int64_t N1, int64_t N2, int64_t N3, int64_t N4>
struct Shape : twin::Numbers<N0, N1, N2, N3, N4> {
  using twin::Numbers<N0, N1, N2, N3, N4>::Numbers;
};
template <int64_t N0, int64_t N1, int64_t N2, int64_t N3, int64_t N4>
struct Stride : twin::Numbers<N0, N1, N2, N3, N4> {
  using twin::Numbers<N0, N1, N2, N3, N4>::Numbers;
};

template <class T, class Extents, class Strides, Layout Order = Layout::ND>
struct GlobalTensor : twin::GlobalView {
  using DType = T;
  static constexpr Layout kLayout = Order;
  static constexpr const int64_t* kShape = Extents::kStatic;

  GlobalTensor(T* data, const Extents& extents = {}, const Strides& steps = {})
      : GlobalView{twin::in_global(data), Order} {
    for (int axis = 0; axis < 5; ++axis)
      shape[axis] = extents.values[axis], strides[axis] = steps.values[axis];
  }
};

}  // namespace pto
