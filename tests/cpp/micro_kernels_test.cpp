// Every set of micro-kernels that the processor runs, against the formats' definitions. This needs nothing
// else of the library, so `./dev arm` can afford to build it for an emulator.
#include "targets/cpu/micro_kernels.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "format/scale_recipe.hpp"

namespace microtile::cpu {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// The scalar codecs are checked code by code in encoding_test.cpp.
struct Matrix {
  Matrix(Type type, int rows, int columns)
      : type(type),
        block(type.is_scaled() ? type.format().block : columns),
        // An odd stride leaves no row aligned.
        code_stride(packed_bytes(columns, type.bits()) + 1),
        scale_stride(ceildiv(columns, block)),
        codes(rows * code_stride),
        scales(rows * scale_stride) {}

  CodedRows rows() { return {{codes.data() + 1, code_stride}, {scales.data(), scale_stride}}; }

  std::uint32_t code(int row, int column) const {
    std::uint32_t code = 0;
    const int bits = type.bits();
    for (int bit = 0; bit < bits; ++bit) {
      const int position = column * bits + bit;
      code |= (codes[row * code_stride + 1 + position / 8] >> position % 8 & 1U) << bit;
    }
    return code;
  }
  double value(int row, int column) const {
    const double scale =
        type.is_scaled() ? decode(type.format().scale, scales[row * scale_stride + column / block]) : 1;
    return decode(type.dtype(), code(row, column)) * scale;
  }

  Type type;
  int block;
  std::int64_t code_stride;
  std::int64_t scale_stride;
  Bytes codes;
  Bytes scales;
};

std::vector<Type> all_types() {
  std::vector<Type> types{DType::float32, DType::float16, DType::bfloat16, DType::e4m3, DType::e2m1};
  types.insert(types.end(), formats().begin(), formats().end());
  return types;
}

bool identical(float a, float b) {
  return float_bits(a) == float_bits(b) || (std::isnan(a) && std::isnan(b));
}

struct alignas(kCacheLine) Line {
  std::array<std::uint8_t, kCacheLine> bytes;
};

class MicroKernelSet : public testing::TestWithParam<const MicroKernels*> {
 protected:
  static const MicroKernels& kernels() { return *GetParam(); }

  static Product::Limits limits_of(const AnyProduct& product) {
    return std::visit([](const auto& kind) { return kind->limits(); }, product);
  }

  /// One call of the product, on `b` of `limits().columns` rows. The result has that many columns.
  static std::vector<float> multiply(const AnyProduct& product, Matrix& a, Matrix& b, int rows, int columns,
                                     int depth) {
    const int width = limits_of(product).columns;
    std::vector<float> out(rows * width);
    const Accumulator acc{out.data(), width, rows, columns};
    std::visit(
        [&]<class Kind>(const std::shared_ptr<const Kind>& kind) {
          std::vector<Line> strip(ceildiv(kind->strip_bytes(depth), kCacheLine));
          kind->make_strip(a.rows(), rows, depth, strip[0].bytes.data());
          if constexpr (std::is_same_v<Kind, DotProduct>) {
            kind->multiply(strip[0].bytes.data(), b.rows(), depth, acc);
          } else {
            std::vector<Line> panel(ceildiv(kind->panel_bytes(depth), kCacheLine));
            kind->make_panel(b.rows(), depth, panel[0].bytes.data());
            kind->multiply(strip[0].bytes.data(), panel[0].bytes.data(), depth, acc);
          }
        },
        product);
    return out;
  }

  void randomize(Bytes& bytes, int low = 0, int high = 255) {
    for (std::uint8_t& byte : bytes) byte = low + random_() % (high - low + 1);
  }

  Matrix random_finite(Type type, int rows, int columns) {
    Matrix matrix(type, rows, columns);
    randomize(matrix.codes);
    if (info(type.dtype()).specials != Specials::none) {
      // The top of every exponent becomes 011.
      for (std::uint8_t& byte : matrix.codes) byte = (byte & 0x8F) | 0x38;
    }
    const bool has_mantissa = type.is_scaled() && type.format().two_level;
    randomize(matrix.scales, has_mantissa ? 40 : 125, has_mantissa ? 70 : 129);
    return matrix;
  }

  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(, MicroKernelSet, testing::ValuesIn(available_micro_kernels()),
                         [](const auto& set) { return std::string(set.param->name()); });

/// Tiles of these heights reach every kind of product.
constexpr std::array kTileRows{1, 4, 64};

TEST_P(MicroKernelSet, DecodesAnyCodeUnderEveryScale) {
  constexpr int kColumns = 301;
  for (const Type type : all_types()) {
    Matrix matrix(type, 256, kColumns);
    randomize(matrix.codes);
    for (std::int64_t i = 0; i < std::ssize(matrix.scales); ++i)
      matrix.scales[i] = i / matrix.scale_stride + i % 2;
    const auto decoder = kernels().decoder(type);
    for (int row = 0; row < 256; ++row) {
      std::vector<float> values(kColumns + 1, -1);
      decoder->decode(matrix.rows().codes[row], matrix.rows().scales[row], kColumns, values.data());
      ASSERT_EQ(values.back(), -1);
      for (int k = 0; k < kColumns; ++k)
        ASSERT_PRED2(identical, values[k], static_cast<float>(matrix.value(row, k)))
            << type.name() << ", row " << row << ", column " << k;
    }
  }
}

TEST_P(MicroKernelSet, ProductsMatchFloat64AndIgnoreOtherRows) {
  std::vector<std::pair<Type, Type>> pairs{{parse_type("mxint8"), parse_type("mxfp4")}};
  for (const Type type : all_types()) pairs.insert(pairs.end(), {{DType::float32, type}, {type, type}});
  for (const auto& pair : pairs) {
    for (const int tile_rows : kTileRows) {
      const AnyProduct product = kernels().product(pair.first, pair.second, tile_rows, 4096);
      const Product::Limits limits = limits_of(product);
      const int rows = std::min(tile_rows, limits.rows);
      for (const int depth : {limits.min_depth, std::min(limits.max_depth, 1024) - kGroup}) {
        SCOPED_TRACE(testing::Message() << pair.first.name() << " x " << pair.second.name() << ", "
                                        << tile_rows << " x " << depth);
        Matrix a = random_finite(pair.first, rows, depth);
        Matrix b = random_finite(pair.second, limits.columns, depth);
        std::vector<double> left(rows * depth);
        for (int i = 0; i < rows * depth; ++i) left[i] = a.value(i / depth, i % depth);
        const std::vector<float> out = multiply(product, a, b, rows, limits.columns, depth);
        for (int j = 0; j < limits.columns; ++j) {
          std::vector<double> sums(rows);
          std::vector<double> magnitudes(rows);
          for (int k = 0; k < depth; ++k) {
            const double right = b.value(j, k);
            for (int i = 0; i < rows; ++i) {
              sums[i] += left[i * depth + k] * right;
              magnitudes[i] += std::abs(left[i * depth + k] * right);
            }
          }
          for (int i = 0; i < rows; ++i)
            ASSERT_NEAR(out[i * limits.columns + j], sums[i], magnitudes[i] * 1e-6) << i << ", " << j;
        }
        for (int fewer = 1; fewer < rows; ++fewer) {
          const int columns = std::max(limits.columns - fewer, 1);
          const std::vector<float> part = multiply(product, a, b, fewer, columns, depth);
          for (int i = 0; i < std::ssize(part); ++i)
            ASSERT_EQ(part[i], i % limits.columns < columns ? out[i] : 0) << i;
        }
      }
    }
  }
}

TEST_P(MicroKernelSet, BlockSumsAreExactAtTheEndsOfEveryRange) {
  struct Case {
    const char* a;
    const char* b;
    /// Every byte of the codes, and every scale.
    std::uint8_t a_codes, b_codes, a_scale, b_scale;
  };
  constexpr int kDepth = 512;
  for (const Case& each : std::initializer_list<Case>{
           {"mxint8", "mxfp4", 0x80, 0x77, 127, 127},
           {"mxint8", "mxfp4", 0x80, 0xFF, 127, 127},
           {"mxint8", "mxfp4", 0x7F, 0x7F, 127, 127},
           {"mxint8", "mxfp4", 0x7F, 0x77, 254, 0},
           {"mxint8", "mxfp4", 0x01, 0x11, 0, 254},
           {"mxint8", "mxfp4", 0x7F, 0x80, 254, 254},
           {"mxint8", "mxfp4", 0x01, 0x11, 254, 254},
           {"mxint8", "mxfp4", 0x00, 0x00, 255, 0},
           {"mxint8", "mxfp4", 0x00, 0x00, 0, 255},
           {"mxfp4", "mxfp4", 0xFF, 0x77, 30, 120},
           {"nvfp4", "nvfp4", 0x77, 0xFF, 0x7E, 0xFE},
           {"nvfp4", "nvfp4", 0x11, 0x11, 0x01, 0x87},
           {"nvfp4", "nvfp4", 0x00, 0x11, 0x7F, 0x38},
           {"nvfp4", "nvfp4", 0x11, 0x00, 0x00, 0xFF},
       }) {
    for (const int tile_rows : kTileRows) {
      const AnyProduct product = kernels().product(parse_type(each.a), parse_type(each.b), tile_rows, kDepth);
      const Product::Limits limits = limits_of(product);
      const int depth = std::min(kDepth, limits.max_depth);
      Matrix a(parse_type(each.a), 1, depth);
      Matrix b(parse_type(each.b), limits.columns, depth);
      randomize(a.codes, each.a_codes, each.a_codes);
      randomize(b.codes, each.b_codes, each.b_codes);
      randomize(a.scales, each.a_scale, each.a_scale);
      randomize(b.scales, each.b_scale, each.b_scale);
      double sum = 0;
      for (int k = 0; k < depth; ++k) sum += a.value(0, k) * b.value(0, k);
      for (const float actual : multiply(product, a, b, 1, limits.columns, depth))
        ASSERT_PRED2(identical, actual, static_cast<float>(sum))
            << each.a << " under " << +each.a_scale << " and " << +each.b_scale;
    }
  }
}

TEST_P(MicroKernelSet, EncodesAsTheScalarEncodersDo) {
  std::vector<float> values(4099);
  for (float& value : values)
    value = std::ldexp(static_cast<float>(random_() % 8192) - 4096, random_() % 48 - 38);
  values[5] = -INFINITY;
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::e4m3, DType::e5m2, DType::e2m3,
                            DType::e3m2, DType::e2m1, DType::fixed8}) {
    const std::int64_t size = ceildiv(info(dtype).bits, 8);
    Bytes codes(values.size() * size + 1, 0xAA);
    kernels().encode(dtype, values.data(), static_cast<int>(values.size()), codes.data());
    ASSERT_EQ(codes.back(), 0xAA);
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::uint32_t code = 0;
      std::memcpy(&code, &codes[i * size], size);
      ASSERT_EQ(code, encode(dtype, values[i])) << name(dtype) << ", " << values[i];
    }
  }
}

TEST_P(MicroKernelSet, QuantizesAsTheScalarRecipesDo) {
  // More than a batch, and no whole number of vectors of codes.
  constexpr int kCount = 1120;
  constexpr float kFactor = 0.37F;
  std::vector<float> values(kCount);
  for (int i = 0; i < kCount; ++i)
    values[i] = std::ldexp(std::normal_distribution<float>()(random_), i / 32 % 2 * (i / 4 - 150));
  values[70] = NAN;
  values[1100] = -INFINITY;
  for (const Format& format : formats()) {
    Matrix q(format, 1, kCount);
    kernels().quantize({format, ScaleRule::even, kFactor}, values.data(), kCount, q.rows().codes[0],
                       q.scales.data(), {});
    for (int first = 0; first < kCount; first += format.block) {
      std::int32_t bits = 0;
      for (int i = first; i < first + format.block; ++i) bits = std::max(bits, magnitude_bits(values[i]));
      const float largest = float_from_bits(bits);
      const BlockScale scale = format.two_level
                                   ? TwoLevelRecipe(format, kFactor)(largest)
                                   : ExponentRecipe(info(format.element), ScaleRule::even)(largest);
      ASSERT_EQ(q.scales[first / format.block], scale.code) << format.name << ", " << first;
      for (int i = first; i < first + format.block; ++i) {
        ASSERT_EQ(q.code(0, i),
                  std::isnan(scale.multiplier) ? 0 : encode(format.element, values[i] * scale.multiplier))
            << format.name << ", " << i;
      }
    }
  }
}

TEST_P(MicroKernelSet, FindsTheLargestMagnitudeAnywhere) {
  for (int position = 0; position < 77; ++position) {
    std::vector<float> values(77, 2);
    values[position] = -3;
    EXPECT_EQ(kernels().largest_magnitude(values.data(), 77), 3);
    values[position] = -NAN;
    EXPECT_TRUE(std::isnan(kernels().largest_magnitude(values.data(), 77)));
  }
}

}  // namespace
}  // namespace microtile::cpu
