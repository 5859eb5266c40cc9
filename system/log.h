#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace lockstep {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Logs go to standard error, each line led by `process`.
void configure_log(std::string_view process, LogLevel least);

// Control characters are escaped, so that users' text cannot forge a line or drive a terminal.
void write_log(LogLevel level, std::string_view message);

template <LogLevel kLevel>
struct LogWriter {
  template <class... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    write_log(kLevel, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr LogWriter<LogLevel::kDebug> log_debug;
inline constexpr LogWriter<LogLevel::kInfo> log_info;
inline constexpr LogWriter<LogLevel::kWarning> log_warning;
inline constexpr LogWriter<LogLevel::kError> log_error;

}  // namespace lockstep
