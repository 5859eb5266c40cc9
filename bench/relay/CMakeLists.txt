lockstep_folder_sources(sources)
add_executable(relay_bench ${sources})
target_link_libraries(relay_bench PRIVATE checkpoint cli proto_inference worker_rpc)
add_dependencies(relay_bench lockstep)
