add_executable(tokenizer_driver main.cc)
target_link_libraries(tokenizer_driver PRIVATE text_tokenizer nlohmann_json::nlohmann_json)
target_compile_options(tokenizer_driver PRIVATE -O0)
