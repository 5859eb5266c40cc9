lockstep_library(api_grpc PUBLIC api_generate PRIVATE proto_inference proto_status gRPC::grpc++_reflection)
