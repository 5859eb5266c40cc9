add_subdirectory(generate)
add_subdirectory(http)
add_subdirectory(openai)
add_subdirectory(anthropic)
add_subdirectory(grpc)
add_subdirectory(status_page)
lockstep_library(coordinator_api
  PUBLIC base system
  PRIVATE api_anthropic api_openai api_grpc api_status_page)
