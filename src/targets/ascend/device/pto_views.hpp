namespace mt {

template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using VecTile = Tile<TileType::Vec, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols>;
// A load puts zeros after each row, to the end of its 32 bytes.
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using PaddedTile = Tile<TileType::Vec, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols,
                        SLayout::NoneBox, 512, PadValue::Zero>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using ColumnTile = Tile<TileType::Vec, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols>;
template <class T, int Rows, int Cols>
using MatWords = Tile<TileType::Mat, T, Rows, Cols>;
template <class T, int Rows, int Cols>
using ScalingWords = Tile<TileType::Scaling, T, Rows, Cols>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using NzTile = Tile<TileType::Mat, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor>;
// The bytes of an NzTile<T, Cols, Rows>.
template <class T, int Rows, int Cols>
using ZnTile = Tile<TileType::Mat, T, Rows, Cols, BLayout::RowMajor, Rows, Cols, SLayout::ColMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using ZzTile =
    Tile<TileType::Mat, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::RowMajor, 32>;
// The bytes of a ZzTile<T, Cols, Rows>.
template <class T, int Rows, int Cols>
using NnTile = Tile<TileType::Mat, T, Rows, Cols, BLayout::ColMajor, Rows, Cols, SLayout::ColMajor, 32>;

// Each is made from a pointer, {rows, columns} and {pitch}.
template <class T>
using NdMatrix = GlobalTensor<T, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, 1>, Layout::ND>;
template <class T>
using DnMatrix = GlobalTensor<T, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, 1, DYNAMIC>, Layout::DN>;
// Its columns are pairs of scales.
template <class T>
using MxMatrix =
    GlobalTensor<T, Shape<1, 1, DYNAMIC, DYNAMIC, 2>, Stride<1, 1, DYNAMIC, 2, 1>, Layout::MX_A_ND>;
// Its rows are pairs of scales.
template <class T>
using MxTurnedMatrix =
    GlobalTensor<T, Shape<1, 1, DYNAMIC, DYNAMIC, 2>, Stride<1, 1, DYNAMIC, 2, 1>, Layout::MX_A_DN>;
// TSTORE turns sums only for an image, whose channels are the columns: {columns, rows} and {pitch}.
template <class T>
using TurnedMatrix =
    GlobalTensor<T, Shape<1, 1, DYNAMIC, 1, DYNAMIC>, Stride<1, 1, DYNAMIC, 1, 1>, Layout::NCHW>;

// The two words of a fixpipe descriptor from NZ to NZ. TSTORE takes the pitch from the rows that it stores.
__aicore__ inline uint64_t nz_shape(uint64_t rows, uint64_t columns, uint64_t pitch) {
  return columns << 4 | rows << 16 | pitch << 32;
}
__aicore__ inline uint64_t nz_options(uint64_t source_rows, QuantMode_t mode, bool relu,
                                      bool splits_channels) {
  const auto code = static_cast<uint64_t>(mode);
  return source_rows | (code >> 5 & 1) << 29 | (code & 31) << 34 | uint64_t{relu} << 39 |
         uint64_t{splits_channels} << 42;
}

// What create_cbuf_matrix fills: `repeat` runs of `blocks` times 32 bytes, `gap` blocks apart.
__aicore__ inline int64_t fill_shape(int64_t repeat, int64_t blocks, int64_t gap) {
  return repeat | blocks << 16 | gap << 32;
}

template <class TileT, class... Extents>
__aicore__ inline TileT tile_at(uint64_t address, Extents... valid) {
  TileT tile(static_cast<unsigned>(valid)...);
  TASSIGN(tile, address);
  return tile;
}

}  // namespace mt
