lockstep_library(api_openai PUBLIC api_generate api_http PRIVATE PkgConfig::utf8proc)
