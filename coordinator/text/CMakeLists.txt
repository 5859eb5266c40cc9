add_subdirectory(tokenizer)
add_subdirectory(jinja)
lockstep_library(coordinator_text PUBLIC text_tokenizer PRIVATE text_jinja gguf system)
