#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

// One key of a --config file, with its value.
struct ConfigEntry {
  enum class Shape {
    kScalar,  // `values` has one text, or none for null
    kList,
    kNested,  // a map, or a list of anything but texts; `values` means nothing
  };

  std::string key;
  int line = 0;  // from 1
  Shape shape = Shape::kScalar;
  std::vector<std::string> values;
};

// Reads a YAML or JSON map of at most 256 KiB, aliases expanded. A repeated key comes twice.
Result<std::vector<ConfigEntry>> read_config_file(const std::string& path);

}  // namespace lockstep
