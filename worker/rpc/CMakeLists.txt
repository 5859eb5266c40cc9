lockstep_library(worker_rpc PUBLIC base system PRIVATE proto_codec)
