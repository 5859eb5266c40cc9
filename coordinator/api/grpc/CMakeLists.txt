lockstep_library(api_grpc PUBLIC api_generate PRIVATE proto_inference gRPC::grpc++_reflection)
