add_executable(checkpoint_probe probe.cc)
target_link_libraries(checkpoint_probe PRIVATE checkpoint)
target_compile_options(checkpoint_probe PRIVATE -O0)
