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
class TileHeaders {
 public:
  HWY_INLINE TileHeaders(const std::byte* tile, int row) : tile_(tile), row_(row) {}

  template <DType kType>
  HWY_INLINE Vector scale(int run) const {
    if constexpr (kType == DType::kFP8) {
      return hn::BitCast(Floats(), hn::Or(pair(0), hn::ShiftLeft<16>(pair(2))));
    } else if constexpr (kType == DType::kQ4_K || kType == DType::kQ5_K) {
      return hn::Mul(f16(0), six_bits(run, 0));
    } else if constexpr (kType == DType::kQ6_K) {
      const auto signed_byte =
          hn::ShiftRight<24>(hn::ShiftLeftSame(pair(run / 2 * 2), 24 - run % 2 * 8));
      return hn::Mul(f16(16), hn::ConvertTo(Floats(), signed_byte));
    } else {
      return f16(0);
    }
  }

  template <DType kType>
  HWY_INLINE Vector offset(int run) const {
    return kType == DType::kQ5_1 ? f16(2) : hn::Neg(hn::Mul(f16(2), six_bits(run, 1)));
  }

 private:
  template <class T>
  HWY_INLINE const T* at(int byte) const {
    return reinterpret_cast<const T*>(tile_ + TiledLayout::header_offset(row_, byte));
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
    if constexpr (kNarrow) widen_codes(lines_);
    for (int row = 0; row < kTileRows; row += kLanes) {
      const TileHeaders headers(tile, row);
      store(headers.scale<kType>(run), scales_ + row);
      if constexpr (kHasOffsets) store(headers.offset<kType>(run), offsets_ + row);
    }
  }

  HWY_INLINE Vector term(int column, int row) const {
    const int at = column * kTileRows + row;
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
  static constexpr bool kHasOffsets = kNarrow && zero_code(kType) == 0;
  static constexpr int kWordsInLine = kTileRows / 4;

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

  // Makes the run look like Q8_0's. On bytes this takes a quarter of the work that it would later.
  HWY_NOINLINE void widen_codes(const std::byte* run) {
#pragma GCC unroll 16
    for (int word = 0; word < kColumns * kWordsInLine; word += kLanes) {
      auto codes = fields(run, kLayout.low, word, 0);
      if constexpr (kLayout.high.bits > 0) {
        codes = hn::Or(codes, fields(run, kLayout.high, word, kLayout.low.bits));
      }
      if constexpr (!kHasOffsets) {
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
