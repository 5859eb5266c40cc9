#pragma once

#include <span>
#include <string_view>

namespace lockstep {

struct PageFile {
  std::string_view name;
  std::string_view content_type;
  std::string_view text;
};

// The files of web/, which embed.cmake puts into the binary.
std::span<const PageFile> page_files();

}  // namespace lockstep
