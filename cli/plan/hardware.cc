#include "cli/plan/hardware.h"

#include <algorithm>
#include <cctype>

#include "cli/flag_values.h"
#include "coordinator/core/memory_estimate.h"

namespace lockstep {
namespace {

constexpr int kMostWorkers = 1 << 14;

// The H100's two rates are measured. Other cards are taken to reach the same share of their nominal
// rates, and every link 80% of its own.
constexpr double kReadShare = 3.15 / 3.35;
constexpr double kMatmulShare = 716.0 / 989;
constexpr Interconnect kNvlink4{360e9, 5e-6};
constexpr Interconnect kNvlink3{240e9, 5e-6};
constexpr Interconnect kPcie4{25e9, 10e-6};

constexpr GpuFacts kHopper{132, 227 << 10, 90, GpuCode::kSm90a};

constexpr Card kCards[] = {
    {"H100", "sm_90", 79, kHopper, 3.15e12, 716e12, kNvlink4},
    {"H200", "sm_90", 139, kHopper, 4.8e12 * kReadShare, 716e12, kNvlink4},
    {"A100",
     "sm_80",
     79,
     {108, 163 << 10, 80, GpuCode::kSm80},
     2.04e12 * kReadShare,
     312e12 * kMatmulShare,
     kNvlink3},
    {"L40S",
     "sm_89",
     44,
     {142, 99 << 10, 89, GpuCode::kSm80},
     0.864e12 * kReadShare,
     362e12 * kMatmulShare,
     kPcie4},
    {"RTX4090",
     "sm_89",
     23,
     {128, 99 << 10, 89, GpuCode::kSm80},
     1.01e12 * kReadShare,
     165e12 * kMatmulShare,
     kPcie4},
    {"cpu", "cpu"},
};

struct Part {
  std::vector<int> counts;
  const Card* card = nullptr;
  int64_t memory_bytes = 0;
};

Result<const Card*> find_card(std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  std::string known;
  for (const Card& card : kCards) {
    if (std::ranges::equal(card.name, name, {}, lower, lower)) return &card;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", card.name);
  }
  return invalid("expected a device ({}), as in 2x8xH100 or 4xA100:40G, and got '{}'", known, name);
}

Result<Part> parse_part(std::string_view text, size_t most_counts) {
  Part part;
  while (part.counts.size() < most_counts) {
    const size_t digits = text.find_first_not_of("0123456789");
    if (digits == 0 || digits == text.npos || (text[digits] != 'x' && text[digits] != 'X')) break;
    LS_ASSIGN(part.counts.emplace_back(), parse_int(text.substr(0, digits), 1, kMostWorkers));
    text.remove_prefix(digits + 1);
  }
  const size_t colon = text.find(':');
  LS_ASSIGN(part.card, find_card(text.substr(0, colon)));
  part.memory_bytes = static_cast<int64_t>(part.card->gibibytes * (1 << 30));
  if (colon != text.npos) {
    LS_ASSIGN(part.memory_bytes, parse_size(text.substr(colon + 1), int64_t{1} << 46));
  }
  if (part.memory_bytes == 0) return invalid("state a CPU host's memory, as in cpu:256G");
  return part;
}

Status add_host(const std::vector<Part>& parts, const std::string& host, Hardware& hardware) {
  int gpus = 0;
  for (const Part& part : parts) {
    for (int left = part.counts.empty() ? 1 : part.counts.back(); left > 0; --left) {
      if (hardware.workers.size() == kMostWorkers) {
        return invalid("a plan takes at most {} devices", kMostWorkers);
      }
      DeviceInfo device{std::string(part.card->name), std::string(part.card->family),
                        part.memory_bytes};
      device.id = is_gpu(device) ? fmt::format("cuda:{}", gpus++) : "cpu";
      hardware.workers.push_back({host, std::move(device)});
      hardware.cards.push_back(part.card);
    }
  }
  return {};
}

}  // namespace

Result<Hardware> parse_hardware(std::string_view text) {
  Hardware hardware;
  int hosts = 0;
  for (const std::string_view group : split_list(text)) {
    std::vector<Part> parts;
    for (const std::string_view piece : split_list(group, '+')) {
      LS_ASSIGN(Part part, parse_part(piece, parts.empty() ? 2 : 1));
      parts.push_back(std::move(part));
    }
    for (int left = parts[0].counts.size() == 2 ? parts[0].counts[0] : 1; left > 0; --left) {
      LS_TRY(add_host(parts, fmt::format("host{}", hosts++), hardware));
    }
  }
  return hardware;
}

}  // namespace lockstep
