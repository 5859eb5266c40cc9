#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace lockstep {

enum class LogLevel { kDebug, kInfo, kWarning, kError };
enum class LogFormat { kText, kJson };

// Logs go to standard error, and each line names `process`.
void configure_log(std::string_view process, LogLevel least, LogFormat format = LogFormat::kText);

bool is_logged(LogLevel level);

// Control characters are escaped, so that users' text cannot forge a line or drive a terminal.
// `request_id` is what a client knows its request by, if the line is about one.
void write_log(LogLevel level, std::string_view message, std::string_view request_id = {});

template <LogLevel kLevel>
struct LogWriter {
  template <class... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    about({}, format, std::forward<Args>(args)...);
  }

  template <class... Args>
  void about(std::string_view request_id, fmt::format_string<Args...> format,
             Args&&... args) const {
    if (!is_logged(kLevel)) return;
    write_log(kLevel, fmt::format(format, std::forward<Args>(args)...), request_id);
  }
};

inline constexpr LogWriter<LogLevel::kDebug> log_debug;
inline constexpr LogWriter<LogLevel::kInfo> log_info;
inline constexpr LogWriter<LogLevel::kWarning> log_warning;
inline constexpr LogWriter<LogLevel::kError> log_error;

}  // namespace lockstep
