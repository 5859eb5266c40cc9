lockstep_library(worker_rpc PUBLIC worker_member system PRIVATE proto_codec)
