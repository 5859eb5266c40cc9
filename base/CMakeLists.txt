lockstep_library(base PUBLIC fmt::fmt tl::expected PRIVATE OpenSSL::Crypto)
