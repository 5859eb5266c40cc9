add_executable(render_chat render_chat.cc)
target_link_libraries(render_chat PRIVATE coordinator_text nlohmann_json::nlohmann_json)
target_compile_options(render_chat PRIVATE -O0)
