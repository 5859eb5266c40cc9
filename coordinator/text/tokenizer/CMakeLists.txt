lockstep_library(text_tokenizer PUBLIC base PRIVATE gguf system PkgConfig::pcre2 PkgConfig::utf8proc)
