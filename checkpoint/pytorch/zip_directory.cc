// The records are those of PKWARE's APPNOTE.TXT, section 4.3.

#include "checkpoint/pytorch/zip_directory.h"

#include "checkpoint/pytorch/field_reader.h"
#include "system/file_bytes.h"

namespace lockstep {
namespace {

constexpr std::string_view kLocalSignature = "PK\3\4";
constexpr std::string_view kCentralSignature = "PK\1\2";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr std::string_view kEnd64Signature = "PK\6\6";
constexpr std::string_view kLocatorSignature = "PK\6\7";
constexpr uint64_t kLocalBytes = 30;
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kEnd64Bytes = 56;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kMostCommentBytes = 0xffff;
constexpr uint16_t kZip64Extra = 1;
constexpr uint64_t kInZip64 = 0xffffffff;
constexpr uint16_t kEncrypted = 1;
constexpr uint64_t kMaxDirectoryBytes = 16 << 20;

struct ZipDirectory {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  uint64_t offset = 0;
};

struct ZipHeader {
  std::string_view name;
  uint64_t bytes = 0;
  uint64_t offset = 0;  // of the entry's local header
};

bool lies_before(uint64_t offset, uint64_t bytes, uint64_t end) {
  return offset <= end && bytes <= end - offset;
}

class ZipReader {
 public:
  explicit ZipReader(const BinaryFile& file) : file_(file), size_(file.size()) {}

  Result<ZipEntries> entries() const {
    LS_ASSIGN(const ZipDirectory directory, find_directory());
    if (directory.bytes > kMaxDirectoryBytes) {
      return invalid("its zip directory has {} bytes; the limit is {}", directory.bytes,
                     kMaxDirectoryBytes);
    }
    LS_ASSIGN(const std::string& headers, read(directory.offset, directory.bytes));
    FieldReader fields(headers);
    ZipEntries entries;
    for (uint64_t index = 0; index < directory.entries; ++index) {
      LS_ASSIGN(const ZipHeader header, take_header(fields));
      LS_ASSIGN(const Range bytes, locate(header, directory.offset));
      if (!entries.emplace(header.name, bytes).second) {
        return invalid("it has the entry {} twice", shown_name(header.name));
      }
    }
    return entries;
  }

 private:
  static Failure damaged() { return invalid("its zip directory is damaged"); }

  Result<std::string> read(uint64_t offset, uint64_t bytes) const {
    if (!lies_before(offset, bytes, size_)) return damaged();
    return read_bytes(file_, static_cast<int64_t>(offset), static_cast<int64_t>(bytes));
  }

  // Only a comment follows the last record, which gives the comment's length.
  Result<ZipDirectory> find_directory() const {
    const uint64_t bytes = std::min(size_, kLocatorBytes + kEndBytes + kMostCommentBytes);
    LS_ASSIGN(const std::string& text, read(size_ - bytes, bytes));
    const std::string_view tail = text;
    for (size_t at = tail.size(); at-- > 0;) {
      if (!tail.substr(at).starts_with(kEndSignature)) continue;
      FieldReader fields(tail.substr(at));
      fields.bytes(10);  // the signature, and what concerns archives in several parts
      const ZipDirectory directory{.entries = fields.number<uint16_t>(),
                                   .bytes = fields.number<uint32_t>(),
                                   .offset = fields.number<uint32_t>()};
      fields.bytes(fields.number<uint16_t>());
      if (fields.overran() || !fields.rest().empty()) continue;
      if (at < kLocatorBytes) return directory;
      FieldReader locator(tail.substr(at - kLocatorBytes));
      if (locator.bytes(4) != kLocatorSignature) return directory;
      locator.bytes(4);
      return read_end64(locator.number<uint64_t>());
    }
    return invalid("it is truncated: a zip archive ends with a directory, and it has none");
  }

  Result<ZipDirectory> read_end64(uint64_t offset) const {
    LS_ASSIGN(const std::string& record, read(offset, kEnd64Bytes));
    FieldReader fields(record);
    if (!fields.bytes(32).starts_with(kEnd64Signature)) return damaged();
    return ZipDirectory{.entries = fields.number<uint64_t>(),
                        .bytes = fields.number<uint64_t>(),
                        .offset = fields.number<uint64_t>()};
  }

  static FieldReader zip64_fields(FieldReader extra) {
    while (!extra.rest().empty() && !extra.overran()) {
      const auto id = extra.number<uint16_t>();
      const std::string_view data = extra.bytes(extra.number<uint16_t>());
      if (id == kZip64Extra) return FieldReader(data);
    }
    return FieldReader({});
  }

  static Result<ZipHeader> take_header(FieldReader& fields) {
    if (!fields.bytes(8).starts_with(kCentralSignature)) return damaged();
    const auto flags = fields.number<uint16_t>();
    const auto method = fields.number<uint16_t>();
    fields.bytes(8);  // the time and the checksum
    uint64_t stored = fields.number<uint32_t>();
    ZipHeader header{.bytes = fields.number<uint32_t>()};
    const auto name_bytes = fields.number<uint16_t>();
    const auto extra_bytes = fields.number<uint16_t>();
    const auto comment_bytes = fields.number<uint16_t>();
    fields.bytes(8);  // the disk and the attributes
    header.offset = fields.number<uint32_t>();
    header.name = fields.bytes(name_bytes);
    FieldReader wide = zip64_fields(FieldReader(fields.bytes(extra_bytes)));
    fields.bytes(comment_bytes);
    for (uint64_t* value : {&header.bytes, &stored, &header.offset}) {
      if (*value == kInZip64) *value = wide.number<uint64_t>();
    }
    if (fields.overran() || wide.overran()) return damaged();
    if (method != 0 || (flags & kEncrypted) != 0) {
      return invalid("its entry {} is compressed or encrypted, which torch.save never does",
                     shown_name(header.name));
    }
    if (stored != header.bytes) return damaged();
    return header;
  }

  // torch.save aligns an entry's bytes by padding its local header, so only that gives their place.
  Result<Range> locate(const ZipHeader& header, uint64_t end) const {
    LS_ASSIGN(const std::string& local, read(header.offset, kLocalBytes + header.name.size()));
    FieldReader fields(local);
    const bool is_header = fields.bytes(26).starts_with(kLocalSignature);
    const auto name_bytes = fields.number<uint16_t>();
    const auto extra_bytes = fields.number<uint16_t>();
    const uint64_t begin = header.offset + local.size() + extra_bytes;
    if (!is_header || name_bytes != header.name.size() || fields.rest() != header.name ||
        !lies_before(begin, header.bytes, end)) {
      return invalid("its entry {} is not where its zip directory says", shown_name(header.name));
    }
    return Range{static_cast<int64_t>(begin), static_cast<int64_t>(begin + header.bytes)};
  }

  const BinaryFile& file_;
  const uint64_t size_;
};

}  // namespace

Result<ZipEntries> read_zip_directory(const BinaryFile& file) { return ZipReader(file).entries(); }

}  // namespace lockstep
