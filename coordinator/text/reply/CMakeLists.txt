lockstep_library(text_reply PUBLIC base grammar PRIVATE text_tokenizer nlohmann_json::nlohmann_json)
