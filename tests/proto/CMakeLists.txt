lockstep_test(proto_test proto_codec)
