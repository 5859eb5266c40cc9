#include "coordinator/api/grpc/decode.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#define ZLIB_CONST
#include <zlib.h>

#include <array>

namespace lockstep {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

// gRPC does not pass on its flag. No plain request begins like these: as a tag, gzip's first byte
// is invalid, and zlib's would be a number in field 15.
bool is_compressed(std::string_view bytes) {
  return bytes.starts_with('\x1f') || bytes.starts_with('\x78');
}

Result<std::string> decompress(std::string_view bytes, size_t limit) {
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) return exhausted("out of memory");
  std::string plain;
  int state = Z_OK;
  while (state == Z_OK && plain.size() <= limit) {
    std::array<char, 16384> piece;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    state = inflate(&stream, Z_NO_FLUSH);
    plain.append(piece.data(), piece.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  if (plain.size() > limit) {
    return exhausted("uncompressed, the request is larger than {} bytes", limit);
  }
  if (state != Z_STREAM_END || stream.avail_in > 0) {
    return invalid("the request does not decompress");
  }
  return plain;
}

// False if the message is malformed, or `fields` has passed its limit. No request's type holds
// itself, which bounds the depth.
bool count_fields(pb::io::CodedInputStream& input, const pb::Descriptor& type, int& fields) {
  while (const uint32_t tag = input.ReadTag()) {
    const Wire::WireType wire = Wire::GetTagWireType(tag);
    if (++fields > kMaxMessageFields || wire == Wire::WIRETYPE_START_GROUP) return false;
    const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field && field->message_type() && wire == Wire::WIRETYPE_LENGTH_DELIMITED) {
      const auto outer = input.ReadLengthAndPushLimit();
      if (!count_fields(input, *field->message_type(), fields)) return false;
      input.PopLimit(outer);
    } else if (!Wire::SkipField(&input, tag)) {
      return false;
    }
  }
  return true;
}

Result<RpcRequest> parse(std::string_view bytes, const ProtoMessage& type) {
  const auto size = static_cast<int>(bytes.size());
  pb::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()), size);
  int fields = 0;
  const bool counted = count_fields(input, *type.GetDescriptor(), fields);
  if (fields > kMaxMessageFields) {
    return exhausted("the request has more than {} fields", kMaxMessageFields);
  }
  const std::shared_ptr<ProtoMessage> message(type.New());
  if (!counted || !message->ParseFromArray(bytes.data(), size)) {
    return invalid("the request is not a {} with its strings in UTF-8", type.GetTypeName());
  }
  return RpcRequest{message, bytes.size()};
}

}  // namespace

Result<RpcRequest> decode_request(std::string_view bytes, const ProtoMessage& type, size_t limit) {
  if (bytes.size() > limit) return exhausted("the request is larger than {} bytes", limit);
  if (!is_compressed(bytes)) return parse(bytes, type);
  LS_ASSIGN(const std::string plain, decompress(bytes, limit));
  return parse(plain, type);
}

}  // namespace lockstep
