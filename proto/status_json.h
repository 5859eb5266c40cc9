#pragma once

#include <google/protobuf/util/json_util.h>

#include <string>

#include "base/error.h"
#include "lockstep/v1/cluster_status.pb.h"

namespace lockstep {

// What `lockstep status --json` prints, and what the status page draws.
inline Result<std::string> to_json(const v1::StatusResponse& status) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(status, &json, options).ok()) {
    return internal_error("the server's status cannot be written as JSON");
  }
  return json;
}

}  // namespace lockstep
