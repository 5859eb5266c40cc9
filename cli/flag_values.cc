#include "cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "system/host_port.h"

namespace lockstep {
namespace {

template <class T>
std::optional<T> read_whole(std::string_view text) {
  T value{};
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && rest == end ? std::optional(value) : std::nullopt;
}

std::optional<double> unit_factor(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t letter = std::string_view("kmgtKMGT").find(unit[0]);
  if (letter == std::string_view::npos) return std::nullopt;
  const std::string_view tail = unit.substr(1);
  if (!tail.empty() && tail != "B" && tail != "i" && tail != "iB") return std::nullopt;
  const bool binary = tail.empty() ? letter >= 4 : tail[0] == 'i';
  return std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(letter % 4 + 1));
}

}  // namespace

Result<int> parse_int(std::string_view text, int least, int most) {
  const auto value = read_whole<int>(text);
  if (value && *value >= least && *value <= most) return *value;
  return invalid("expected a whole number from {} to {}, and got '{}'", least, most, text);
}

Result<double> parse_number(std::string_view text, double least, double most) {
  const auto value = read_whole<double>(text);
  if (value && *value >= least && *value <= most) return *value;
  return invalid("expected a number from {} to {}, and got '{}'", least, most, text);
}

Result<uint64_t> parse_seed(std::string_view text) {
  if (const auto value = read_whole<uint64_t>(text)) return *value;
  if (const auto value = read_whole<int64_t>(text)) return static_cast<uint64_t>(*value);
  return invalid("expected a whole number of at most 64 bits, and got '{}'", text);
}

Result<bool> parse_bool(std::string_view text) {
  LS_ASSIGN(const int index, parse_choice(text, {"false", "true"}));
  return index == 1;
}

Result<std::chrono::milliseconds> parse_seconds(std::string_view text, double least) {
  constexpr double kOneDay = 86'400;
  LS_ASSIGN(const double seconds, parse_number(text, least, kOneDay));
  return std::chrono::milliseconds(std::llround(seconds * 1000));
}

Result<int64_t> parse_size(std::string_view text, int64_t most) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = read_whole<double>(text.substr(0, digits));
  const auto factor = unit_factor(text.substr(digits));
  if (number && factor) {
    const double size = std::round(*number * *factor);
    const bool whole = *factor > 1 || size == *number;
    if (whole && size >= 1 && size <= static_cast<double>(most)) return static_cast<int64_t>(size);
  }
  return invalid("expected a size from 1 to {}, such as 4096, 32K or 1.5G, and got '{}'", most,
                 text);
}

Result<int> parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, text);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string list;
  for (const std::string_view choice : choices) {
    if (!list.empty()) list += choice == choices.back() ? " or " : ", ";
    list += choice;
  }
  return invalid("expected {}, and got '{}'", list, text);
}

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1)) {
    pieces.push_back(text.substr(0, end));
  }
  pieces.push_back(text);
  return pieces;
}

Result<std::string> parse_host(std::string_view text) {
  const bool bare_ipv6 = std::ranges::count(text, ':') > 1 && !text.starts_with('[');
  const auto address =
      parse_host_port(bare_ipv6 ? fmt::format("[{}]:1", text) : fmt::format("{}:1", text));
  if (!address) return invalid("expected a host name or address with no port, and got '{}'", text);
  return address->host;
}

Result<std::string> parse_device(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "auto" || text == "cpu" || text == "cuda" ||
      (text.starts_with(kNumbered) && read_whole<uint16_t>(text.substr(kNumbered.size())))) {
    return std::string(text);
  }
  return invalid("expected auto, cpu, cuda or cuda:N, and got '{}'", text);
}

Result<std::vector<std::string>> parse_devices(std::string_view text) {
  std::vector<std::string> devices;
  for (const std::string_view piece : split_list(text)) {
    LS_ASSIGN(devices.emplace_back(), parse_device(piece));
  }
  return devices;
}

}  // namespace lockstep
