lockstep_test(threads_test coordinator_api coordinator_rpc text_tokenizer worker_engine worker_rpc)
target_sources(threads_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/fuzz/targets/vocabulary.cc)
