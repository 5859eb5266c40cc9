#include "system/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <string>

namespace lockstep {
namespace {

// Never destroyed: other threads may still log while the process exits.
spdlog::logger& logger() {
  static auto* const instance =
      new spdlog::logger("lockstep", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  return *instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace

void configure_log(std::string_view process, LogLevel least) {
  logger().set_pattern(fmt::format("%Y-%m-%d %H:%M:%S.%e %^%-7l%$ {}: %v", process));
  logger().set_level(to_spdlog(least));
}

void write_log(LogLevel level, std::string_view message) {
  if (!logger().should_log(to_spdlog(level))) return;
  logger().log(to_spdlog(level), spdlog::string_view_t(escape_controls(message)));
}

}  // namespace lockstep
