file(GLOB web_files CONFIGURE_DEPENDS web/*)
add_custom_command(OUTPUT page_files.cc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${web_files}" -DOUTPUT=page_files.cc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${web_files} embed.cmake
  COMMENT "Embedding the status page"
  VERBATIM)

lockstep_library(api_status_page PUBLIC api_generate api_http PRIVATE api_grpc api_openai)
target_sources(api_status_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
