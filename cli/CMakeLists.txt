# Everything but main() is a library, so that tests can link it.
lockstep_folder_sources(sources)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(cli STATIC ${sources})
target_link_libraries(cli
  PUBLIC system
  PRIVATE api_http checkpoint coordinator_api coordinator_rpc coordinator_text proto_inference proto_status worker_engine
          worker_metrics worker_rpc CLI11::CLI11 PkgConfig::yaml_cpp)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
# These run once, so -O1 saves compile time. Not -O0: the linker would keep their unoptimised copies
# of std::string's functions for the whole binary.
set_source_files_properties(command.cc command_line.cc server_commands.cc tool_commands.cc
  PROPERTIES COMPILE_OPTIONS -O1)

add_subdirectory(plan)
add_subdirectory(verify)

add_executable(lockstep main.cc)
target_link_libraries(lockstep PRIVATE cli cli_plan cli_verify)
# A coordinator and its workers compare this id.
target_link_options(lockstep PRIVATE LINKER:--build-id=sha1)
