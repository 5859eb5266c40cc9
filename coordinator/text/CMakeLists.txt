add_subdirectory(tokenizer)
add_subdirectory(jinja)
add_subdirectory(reply)
lockstep_library(coordinator_text PUBLIC text_reply text_tokenizer PRIVATE text_jinja gguf system)
