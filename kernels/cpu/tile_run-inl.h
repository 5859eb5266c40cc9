// Reads tiled_layout.h with vectors. Compiled once for each instruction set, as lanes-inl.h is.
#if defined(LOCKSTEP_KERNELS_CPU_TILE_RUN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_TILE_RUN_INL_H
#undef LOCKSTEP_KERNELS_CPU_TILE_RUN_INL_H
#else
#define LOCKSTEP_KERNELS_CPU_TILE_RUN_INL_H
#endif

#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/tiled_layout.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;

// scale_at() for kLanes rows of a tile, from `row`.
template <DType kType>
class TileHeaders {
 public:
  HWY_INLINE TileHeaders(const std::byte* tile, int row) : tile_(tile), row_(row) {}

  HWY_INLINE Vector scale(int run) const {
    if constexpr (kType == DType::kFP8) {
      return hn::BitCast(Floats(), hn::Or(pair(0), hn::ShiftLeft<16>(pair(2))));
    } else if constexpr (kType == DType::kQ4_K || kType == DType::kQ5_K) {
      return hn::Mul(f16(0), six_bits(run, 0));
    } else if constexpr (kType == DType::kQ6_K) {
      const auto signed_byte =
          hn::ShiftRight<24>(hn::ShiftLeftSame(pair(run / 2 * 2), 24 - run % 2 * 8));
      return hn::Mul(f16(16), hn::ConvertTo(Floats(), signed_byte));
    } else if constexpr (kType == DType::kQ2_K) {
      return hn::Mul(f16(16), hn::ConvertTo(Floats(), field(run, 0, 4)));
    } else if constexpr (kType == DType::kIQ2_XXS) {
      const Vector multiple = hn::ConvertTo(Floats(), field(lattice::word_at(run) + 3, 4, 4));
      return hn::Mul(f16(0), hn::MulAdd(multiple, splat(0.25f), splat(0.125f)));
    } else if constexpr (kType == DType::kMXFP4) {
      const auto exponent =
          hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), at<uint8_t>(0)));
      const auto one = hn::Set(Integers(), 1);
      return hn::BitCast(
          Floats(), hn::IfThenElse(hn::Gt(exponent, one), hn::ShiftLeft<23>(hn::Sub(exponent, one)),
                                   hn::ShiftLeft<21>(hn::Add(exponent, one))));
    } else {
      return f16(0);
    }
  }

  HWY_INLINE Vector offset(int run) const {
    if constexpr (kType == DType::kQ2_K) {
      return hn::Neg(hn::Mul(f16(18), hn::ConvertTo(Floats(), field(run, 4, 4))));
    }
    return kType == DType::kQ5_1 ? f16(2) : hn::Neg(hn::Mul(f16(2), six_bits(run, 1)));
  }

 private:
  template <class T>
  HWY_INLINE const T* at(int byte) const {
    return reinterpret_cast<const T*>(tile_ + TiledLayout(kType).header_offset(row_, byte));
  }

  HWY_INLINE Vector f16(int byte) const { return load(at<hwy::float16_t>(byte)); }

  HWY_INLINE hn::Vec<Integers> pair(int byte) const {
    return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint16_t, Floats>(), at<uint16_t>(byte)));
  }

  HWY_INLINE hn::Vec<Integers> field(int byte, int shift, int bits) const {
    return hn::And(hn::ShiftRightSame(pair(byte / 2 * 2), byte % 2 * 8 + shift),
                   hn::Set(Integers(), (1 << bits) - 1));
  }

  HWY_INLINE Vector six_bits(int run, int which) const {
    const int first = 4 + 4 * which + run % 4;
    return hn::ConvertTo(Floats(), run < 4 ? field(first, 0, 6)
                                           : hn::Or(field(8 + run, 4 * which, 4),
                                                    hn::ShiftLeft<4>(field(first, 6, 2))));
  }

  const std::byte* tile_;
  int row_;
};

// One run of one tile. Each weight is term(column, row) * factor(row), so that a product can apply
// the factor once, to the run's sum. Where a type has offsets the term is the whole weight, since
// scales and offsets summed apart would cancel.
template <DType kType>
class TileRun {
 public:
  static constexpr TiledLayout kLayout{kType};
  static constexpr int kColumns = kLayout.run_columns;

  // `tiles` is from tiles_of(), and `index` counts the runs of the whole row.
  HWY_INLINE void open(const std::byte* tiles, unsigned index) {
    const std::byte* const tile = tiles + size_t{index / kLayout.runs()} * kLayout.tile_bytes();
    const auto run = static_cast<int>(index % kLayout.runs());
    lines_ = tile + kLayout.run_offset(run);
    if constexpr (kType == DType::kIQ2_XXS) {
      widen_points(reinterpret_cast<const uint8_t*>(tile), run);
    } else if constexpr (kNarrow) {
      widen_codes(lines_);
    }
    for (int row = 0; row < kTileRows; row += kLanes) {
      const TileHeaders<kType> headers(tile, row);
      store(headers.scale(run), scales_ + row);
      if constexpr (kHasOffsets) store(headers.offset(run), offsets_ + row);
    }
  }

  HWY_INLINE Vector term(int column, int row) const {
    const int at = line_of(column) * kTileRows + row;
    if constexpr (kType == DType::kFP8) {
      return load_e4m3(lines_ + at);
    } else {
      const auto* const codes = kNarrow ? reinterpret_cast<const int8_t*>(widened_)
                                        : reinterpret_cast<const int8_t*>(lines_);
      const Vector code = hn::ConvertTo(
          Floats(), hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<int8_t, Floats>(), codes + at)));
      if constexpr (!kHasOffsets) return code;
      return hn::MulAdd(code, load(scales_ + row), load(offsets_ + row));
    }
  }

  HWY_INLINE Vector factor(int row) const { return kHasOffsets ? splat(1) : load(scales_ + row); }

 private:
  static constexpr bool kNarrow = kLayout.format.code_bits < 8;
  static constexpr bool kHasOffsets =
      kNarrow && zero_code(kType) == 0 && kType != DType::kMXFP4 && kType != DType::kIQ2_XXS;
  static constexpr int kWordsInLine = kTileRows / 4;

  // IQ2_XXS is widened with the groups' first columns together, then their second, and so on.
  static constexpr int line_of(int column) {
    if (kType != DType::kIQ2_XXS) return column;
    return column % lattice::kGroupValues * lattice::kRunGroups + column / lattice::kGroupValues;
  }

  HWY_INLINE static hn::Vec<Words> in_each_byte(uint32_t byte) {
    return hn::Set(Words(), byte * 0x01010101u);
  }

  // A plane's bits of the codes from `word` of widened_, moved up by `lower_bits`.
  HWY_INLINE static hn::Vec<Words> fields(const std::byte* run, LinePlane plane, int word,
                                          int lower_bits) {
    const int column = word / kWordsInLine;
    const auto* const line = reinterpret_cast<const uint32_t*>(run + plane.offset(column));
    const auto bits = hn::LoadU(Words(), line + word % kWordsInLine);
    const int up = lower_bits - plane.shift(column);
    return hn::And(up >= 0 ? hn::ShiftLeftSame(bits, up) : hn::ShiftRightSame(bits, -up),
                   in_each_byte(plane.mask() << lower_bits));
  }

  // In each byte, bit `bit`.
  HWY_INLINE static hn::Vec<Words> flags(hn::Vec<Words> bytes, int bit) {
    return hn::And(hn::ShiftRightSame(bytes, bit), in_each_byte(1));
  }

  // The bytes whose flag is set, and zeros.
  HWY_INLINE static hn::Vec<Words> flagged(hn::Vec<Words> bytes, hn::Vec<Words> flags) {
    return hn::And(bytes, hn::Sub(hn::ShiftLeft<8>(flags), flags));
  }

  // Negates the flagged bytes, with no borrow from the next.
  HWY_INLINE static hn::Vec<Words> with_signs(hn::Vec<Words> bytes, hn::Vec<Words> flags) {
    const auto raised = hn::Or(bytes, in_each_byte(0x80));
    return hn::Xor(hn::Sub(raised, hn::ShiftLeft<1>(flagged(bytes, flags))), in_each_byte(0x80));
  }

  // doubled_e2m1() of each byte. From 4 on the steps are doubled, and the last one again.
  HWY_INLINE static hn::Vec<Words> doubled(hn::Vec<Words> codes) {
    const auto extra = flagged(hn::And(codes, in_each_byte(3)), flags(codes, 2));
    const auto last = hn::And(hn::And(extra, hn::ShiftLeft<1>(extra)), in_each_byte(2));
    return with_signs(hn::Add(hn::And(codes, in_each_byte(7)), hn::Add(extra, last)),
                      flags(codes, 3));
  }

  // As widen_codes(), with each value's signed magnitude.
  HWY_NOINLINE void widen_points(const uint8_t* tile, int run) {
    using namespace lattice;
    constexpr int kBytes = kRunGroups * kTileRows;
    alignas(64) uint32_t levels[2][kBytes / 4], signs[kBytes / 4];
    for (int row = 0; row < kTileRows; ++row) {
      const auto block = [&](int byte) { return tile[kLayout.header_offset(row, byte)]; };
      const uint32_t word = word_of(block, run);
#pragma GCC unroll 4
      for (int group = 0; group < kRunGroups; ++group) {
        const int at = group * kTileRows + row, both = point(block(indices_at(run) + group));
        reinterpret_cast<uint8_t*>(levels[0])[at] = static_cast<uint8_t>(both);
        reinterpret_cast<uint8_t*>(levels[1])[at] = static_cast<uint8_t>(both >> 8);
        reinterpret_cast<uint8_t*>(signs)[at] = static_cast<uint8_t>(signs_of(word, group));
      }
    }
    for (int at = 0; at < kBytes / 4; at += kLanes) {
#pragma GCC unroll 8
      for (int i = 0; i < kGroupValues; ++i) {
        const auto four = hn::Load(Words(), levels[i / 4] + at);
        const auto magnitudes =
            hn::Add(hn::Add(flagged(in_each_byte(17), flags(four, i % 4 * 2)),
                            flagged(in_each_byte(35), flags(four, i % 4 * 2 + 1))),
                    in_each_byte(8));
        hn::Store(with_signs(magnitudes, flags(hn::Load(Words(), signs + at), i)), Words(),
                  widened_ + i * kBytes / 4 + at);
      }
    }
  }

  // Makes the run look like Q8_0's. On bytes this takes a quarter of the work that it would later.
  HWY_NOINLINE void widen_codes(const std::byte* run) {
#pragma GCC unroll 16
    for (int word = 0; word < kColumns * kWordsInLine; word += kLanes) {
      auto codes = fields(run, kLayout.low, word, 0);
      if constexpr (kLayout.high.bits > 0) {
        codes = hn::Or(codes, fields(run, kLayout.high, word, kLayout.low.bits));
      }
      if constexpr (kType == DType::kMXFP4) {
        codes = doubled(codes);
      } else if constexpr (!kHasOffsets) {
        // Subtracts in each byte, with no borrow from the next.
        codes = hn::Xor(hn::Add(codes, in_each_byte(0x80 - zero_code(kType))), in_each_byte(0x80));
      }
      hn::Store(codes, Words(), widened_ + word);
    }
  }

  alignas(64) uint32_t widened_[kNarrow ? kColumns * kWordsInLine : 1];
  alignas(64) float scales_[kTileRows];
  float offsets_[kTileRows];
  const std::byte* lines_;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
