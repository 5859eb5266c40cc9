#include "system/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <string>

namespace lockstep {
namespace {

// Never destroyed: other threads may still log while the process exits.
spdlog::logger& logger() {
  static auto* const instance =
      new spdlog::logger("lockstep", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  return *instance;
}

std::atomic<LogFormat> line_format = LogFormat::kText;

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

// In ASCII, so that no control character is left. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

// What follows the time, level and process.
std::string line_body(std::string_view message, std::string_view request_id) {
  if (line_format == LogFormat::kText) {
    return escape_controls(request_id.empty() ? std::string(message)
                                              : fmt::format("[{}] {}", request_id, message));
  }
  const std::string id =
      request_id.empty() ? "" : "\"request_id\":" + json_string(request_id) + ',';
  return id + "\"message\":" + json_string(message);
}

}  // namespace

void configure_log(std::string_view process, LogLevel least, LogFormat format) {
  line_format = format;
  if (format == LogFormat::kText) {
    logger().set_pattern(fmt::format("%Y-%m-%d %H:%M:%S.%e %^%-7l%$ {}: %v", process));
  } else {
    logger().set_pattern(
        fmt::format(R"({{"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","process":{},%v}})",
                    json_string(process)),
        spdlog::pattern_time_type::utc);
  }
  logger().set_level(to_spdlog(least));
}

bool is_logged(LogLevel level) { return logger().should_log(to_spdlog(level)); }

void write_log(LogLevel level, std::string_view message, std::string_view request_id) {
  if (!is_logged(level)) return;
  logger().log(to_spdlog(level), spdlog::string_view_t(line_body(message, request_id)));
}

}  // namespace lockstep
