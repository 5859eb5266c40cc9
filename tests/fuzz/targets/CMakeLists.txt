lockstep_library(fuzz_targets PUBLIC base PRIVATE
  api_generate checkpoint grammar system test_support text_jinja PkgConfig::utf8proc)
if(NOT LOCKSTEP_SANITIZE)
  target_link_libraries(fuzz_targets PRIVATE api_anthropic worker_schedule)
  target_compile_options(fuzz_targets PRIVATE -O0)
  return()
endif()

# Their libraries would bring the HTTP server and the scheduler, which are slow to instrument.
file(GLOB readers CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/coordinator/api/anthropic/read_*.cc
  ${PROJECT_SOURCE_DIR}/coordinator/api/openai/read_*.cc)
target_sources(fuzz_targets PRIVATE ${readers} ${PROJECT_SOURCE_DIR}/worker/schedule/request_check.cc)
