lockstep_library(text_tokenizer PUBLIC base PRIVATE system PkgConfig::pcre2 PkgConfig::utf8proc)
