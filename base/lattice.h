#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

// IQ2_XXS. A block is an f16 scale and then 8 bytes for each run of 32 values: an index for each
// group of eight, and a word with 7 signs for each group and the run's 4-bit multiple on top.

namespace lockstep::lattice {

inline constexpr int kPoints = 256;
inline constexpr int kGroupValues = 8;
inline constexpr int kRunGroups = 4;
inline constexpr int kRunValues = kRunGroups * kGroupValues;

// The 2-bit levels of a group's values, the first lowest. The points ascend.
//
// They are a constant of the format, which Iwan Kawrakow designed for ggml (MIT licence), where
// they are `iq2xxs_grid`. A literal can be read by kernels too, as an array could not.
constexpr int point(int index) {
  return u"\x0000\x0002\x0005\x0008\x000a\x0011\x0014\x0020\x0022\x0028\x002a\x0041\x0044"
         u"\x0050\x0058\x0061\x0064\x0080\x0082\x008a\x00a2\x0101\x0104\x0110\x0115\x0140"
         u"\x0184\x0198\x0200\x0202\x0222\x0282\x0401\x0404\x0410\x0421\x0424\x0440\x0442"
         u"\x0448\x0460\x0481\x0484\x0490\x04a4\x0500\x0502\x0508\x0520\x0546\x0569\x0580"
         u"\x0591\x0609\x0610\x0640\x0684\x06a4\x0800\x0805\x0808\x0814\x0828\x0841\x0844"
         u"\x0850\x0852\x0888\x0904\x0940\x0a02\x0a14\x1001\x1004\x1010\x1021\x1040\x1060"
         u"\x1084\x1090\x1095\x1100\x1108\x1120\x1150\x115a\x1180\x1224\x1245\x1400\x1408"
         u"\x1420\x1425\x1449\x1480\x1518\x1562\x1600\x1616\x1801\x1804\x1810\x1840\x1881"
         u"\x1900\x1905\x19a0\x1a51\x2000\x2002\x200a\x2044\x2061\x2080\x2082\x2129\x2148"
         u"\x2200\x2202\x2401\x2404\x2410\x2440\x2456\x2500\x2541\x2564\x2690\x2808\x2820"
         u"\x2894\x2a44\x4001\x4004\x4010\x4018\x4021\x4024\x4040\x4048\x4056\x4060\x4081"
         u"\x4084\x4090\x4100\x4120\x4161\x4180\x4185\x4201\x4210\x4248\x4256\x4268\x4400"
         u"\x4408\x4420\x4480\x4499\x4512\x4524\x4600\x4801\x4804\x4810\x4840\x4845\x4900"
         u"\x4958\x4961\x4982\x4a45\x4a90\x5000\x5008\x5011\x5019\x5020\x5080\x5088\x5104"
         u"\x5142\x51a4\x5291\x5490\x5492\x550a\x5601\x5654\x5800\x5811\x5819\x5864\x5940"
         u"\x5a08\x6004\x6010\x6040\x6068\x6100\x6155\x6218\x6260\x6400\x6405\x6510\x6512"
         u"\x6584\x6842\x8000\x8002\x800a\x8041\x8082\x8104\x8118\x8140\x8211\x8401\x8404"
         u"\x8410\x8415\x8440\x8460\x8500\x8546\x8594\x8609\x8640\x8660\x8802\x8904\x8a11"
         u"\x9004\x9010\x9024\x9040\x90a1\x9116\x9180\x9245\x9400\x9422\x9444\x9551\x9881"
         u"\x9920\xa002\xa050\xa085\xa109\xa200\xa418\xa850\xa904"[index];
}

constexpr int level_of(int point, int i) { return (point >> 2 * i) & 3; }

// In eighths: 8, 25 or 43.
constexpr int magnitude_of(int level) { return 8 + 17 * level + level / 2; }

// Where in a block a run's indices are, and its word.
constexpr int indices_at(int run) { return 2 + 8 * run; }
constexpr int word_at(int run) { return indices_at(run) + kRunGroups; }

// Of a block that has the bytes block(0), block(1) and so on.
template <class Block>
constexpr uint32_t word_of(const Block& block, int run) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= uint32_t{block(word_at(run) + i)} << 8 * i;
  return word;
}

constexpr int multiple_of(uint32_t word) { return static_cast<int>(word >> 28); }

constexpr bool is_odd(uint32_t byte) {
  byte ^= byte >> 4;
  return (0x6996 >> (byte & 15)) & 1;
}

// Bit i is set if value i is negative. The last is not stored: it makes their count even.
constexpr uint32_t signs_of(uint32_t word, int group) {
  const uint32_t seven = (word >> 7 * group) & 127;
  return seven | uint32_t{is_odd(seven)} << 7;
}

// Nothing rounds.
constexpr float value_of(uint16_t scale, int multiple, int level, bool negative) {
  const float eighths = static_cast<float>((2 * multiple + 1) * magnitude_of(level));
  return f16_to_float(scale) * (negative ? -eighths : eighths) * 0.125f;
}

template <class Block>
constexpr float value_at(const Block& block, int i) {
  const int run = i / kRunValues, group = i % kRunValues / kGroupValues, own = i % kGroupValues;
  const uint32_t word = word_of(block, run);
  return value_of(static_cast<uint16_t>(block(0) | block(1) << 8), multiple_of(word),
                  level_of(point(block(indices_at(run) + group)), own),
                  (signs_of(word, group) >> own) & 1);
}

}  // namespace lockstep::lattice
