# The builds of scripts/fuzz and scripts/sanitize. Only our own code is instrumented.
set(LOCKSTEP_SANITIZE "" CACHE STRING "fuzz (libFuzzer, ASan and UBSan) or thread; needs Clang")
set(LOCKSTEP_PLAIN_BUILD "" CACHE PATH "The ordinary build folder that those borrow libraries from")

if(LOCKSTEP_SANITIZE STREQUAL fuzz)
  set(skipped ${CMAKE_CURRENT_LIST_DIR}/sanitize_skips.txt)
  set(sanitizers -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
    -fsanitize-ignorelist=${skipped} -fsanitize-coverage-ignorelist=${skipped})
  # The assertions catch an index that is past a view's end but still inside its allocation.
  set(level "-O1 -D_GLIBCXX_ASSERTIONS")
  set(borrowed xgrammar)
elseif(LOCKSTEP_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
  set(level -O0)  # compiling takes far longer than the tests
  # Files and arithmetic are not the control plane. api_grpc is ordered by gRPC's locks, which the
  # sanitizer cannot see.
  set(borrowed xgrammar checkpoint gguf hub pytorch_format text_jinja kernels kernels_cpu
    kernels_plan worker_model worker_comm worker_comm_ucx api_grpc proto_cluster proto_codec
    proto_health proto_inference proto_kserve proto_status)
elseif(LOCKSTEP_SANITIZE)
  message(FATAL_ERROR "LOCKSTEP_SANITIZE is '${LOCKSTEP_SANITIZE}'; expected fuzz or thread")
else()
  return()
endif()

set(CMAKE_CXX_FLAGS_RELEASE "${level} -gline-tables-only -fno-omit-frame-pointer")
target_compile_options(lockstep_options INTERFACE ${sanitizers})
target_link_options(lockstep_options INTERFACE ${sanitizers})

# Empties the targets that need no instruments, and links the plain build's archives in their place.
# The scripts read borrowed.txt, and bring those up to date.
function(lockstep_borrow_libraries)
  file(CONFIGURE OUTPUT borrowed.cc CONTENT "")
  string(REPLACE ";" "\n" lines "${borrowed}")
  file(CONFIGURE OUTPUT borrowed.txt CONTENT "${lines}\n")
  foreach(target IN LISTS borrowed)
    get_target_property(folder ${target} BINARY_DIR)
    get_target_property(needs ${target} INTERFACE_LINK_LIBRARIES)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_BINARY_DIR})
    set_target_properties(${target} PROPERTIES SOURCES ${PROJECT_BINARY_DIR}/borrowed.cc
      INTERFACE_LINK_LIBRARIES "${LOCKSTEP_PLAIN_BUILD}/${folder}/lib${target}.a;${needs}")
    if(target MATCHES "^proto_")
      # An emptied target generates no headers either.
      target_include_directories(${target} SYSTEM INTERFACE
        ${LOCKSTEP_PLAIN_BUILD}/${folder}/generated)
    endif()
  endforeach()
endfunction()

if(LOCKSTEP_PLAIN_BUILD)
  cmake_language(DEFER CALL lockstep_borrow_libraries)
endif()
