lockstep_library(api_grpc
  PUBLIC api_generate system
  PRIVATE proto_health proto_inference proto_kserve proto_status gRPC::grpc++_reflection ZLIB::ZLIB)
