#pragma once

#include <map>
#include <string>

#include "base/error.h"
#include "base/range.h"
#include "system/binary_file.h"

namespace lockstep {

// By name, where each entry's bytes are in the file.
using ZipEntries = std::map<std::string, Range>;

// Reads only the headers of a zip or zip64 archive. Compressed and encrypted entries are refused,
// since a part of one could not be read alone.
Result<ZipEntries> read_zip_directory(const BinaryFile& file);

}  // namespace lockstep
