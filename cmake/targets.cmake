# One target per folder, made of every source file in it.

function(lockstep_folder_sources out)
  file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# lockstep_library(NAME [PUBLIC libraries...] [PRIVATE libraries...])
function(lockstep_library name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  lockstep_folder_sources(sources)
  if(sources)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC lockstep_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE lockstep_options ${arg_PUBLIC})
  endif()
endfunction()

# lockstep_test(NAME libraries...): a GoogleTest program. Test code is not optimised, since
# compiling it takes longer than running it.
function(lockstep_test name)
  lockstep_folder_sources(sources)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock_main ${ARGN})
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name})
endfunction()
