# XGrammar, from its makers' source distribution. Its own CMake forces Python bindings and -Werror,
# so its sources are compiled here.
set(xgrammar_version 0.2.9)
set(xgrammar_name xgrammar-${xgrammar_version})
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
# Inside the build folder, since ccache compares only paths under the checkout as relative ones.
set(xgrammar_root ${PROJECT_BINARY_DIR}/external/${xgrammar_name})

set(cache_home "$ENV{XDG_CACHE_HOME}")
if(NOT cache_home)
  set(cache_home "$ENV{HOME}/.cache")
endif()
set(LOCKSTEP_DOWNLOADS ${cache_home}/lockstep/downloads CACHE PATH "Where source archives are kept")

# Leaves the source distribution at `archive`. pip follows the user's mirror and proxy, and checks
# the hash before it runs anything. Builds that run at once each download into their own folder.
function(lockstep_download_xgrammar archive)
  if(EXISTS ${archive})
    file(SHA256 ${archive} found)
    if(found STREQUAL xgrammar_sha256)
      return()
    endif()
  endif()
  message(STATUS "Downloading ${xgrammar_name}")
  string(MD5 build_id ${PROJECT_BINARY_DIR})
  set(partial ${archive}.${build_id})
  file(WRITE ${partial}/wanted.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}")
  execute_process(COMMAND python3 -m pip download --quiet --disable-pip-version-check --no-deps
    --no-binary xgrammar --requirement wanted.txt WORKING_DIRECTORY ${partial} RESULT_VARIABLE status)
  if(status EQUAL 0)
    file(RENAME ${partial}/${xgrammar_name}.tar.gz ${archive})
  endif()
  file(REMOVE_RECURSE ${partial})
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "`python3 -m pip download` failed (${status}). To build without it, get "
      "${xgrammar_name}.tar.gz from PyPI, whose SHA-256 is\n  ${xgrammar_sha256}\n"
      "and save it as\n  ${archive}\n")
  endif()
endfunction()

# XGrammar cannot be interrupted, and a small grammar can keep it busy for hours. So its loops are
# made to call CountStep, which grammar/matcher.cc defines and which throws when a budget is spent.
function(lockstep_count_steps file)
  file(READ ${file} source)
  string(REGEX REPLACE "(\n +(for|while) \\([^\n]*\\) {)" "\\1 ::xgrammar::CountStep();" counted
    "${source}")
  if(counted STREQUAL source)
    message(FATAL_ERROR "found no loop in ${file}")
  endif()
  file(WRITE ${file} "/* Changed by Lockstep */ namespace xgrammar { void CountStep(); } ${counted}")
endfunction()

file(SHA256 ${CMAKE_CURRENT_LIST_FILE} xgrammar_recipe)
set(xgrammar_stamp ${xgrammar_root}/${xgrammar_recipe})
if(NOT EXISTS ${xgrammar_stamp})
  set(xgrammar_archive ${LOCKSTEP_DOWNLOADS}/${xgrammar_name}.tar.gz)
  lockstep_download_xgrammar(${xgrammar_archive})
  set(wanted cpp include 3rdparty/picojson 3rdparty/dlpack/include 3rdparty/dlpack/LICENSE
    LICENSE NOTICE)
  list(TRANSFORM wanted PREPEND ${xgrammar_name}/)
  file(REMOVE_RECURSE ${xgrammar_root})
  file(ARCHIVE_EXTRACT INPUT ${xgrammar_archive} DESTINATION ${PROJECT_BINARY_DIR}/external
    PATTERNS ${wanted})
  foreach(name earley_parser fsm grammar_compiler grammar_functor)
    lockstep_count_steps(${xgrammar_root}/cpp/${name}.cc)
  endforeach()
  file(TOUCH ${xgrammar_stamp})
endif()

file(GLOB xgrammar_sources ${xgrammar_root}/cpp/*.cc ${xgrammar_root}/cpp/converter_ext/*.cc
  ${xgrammar_root}/cpp/support/*.cc)
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
# clang-tidy covers what compile_commands.json lists.
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -O1 -w)
# grammar/ supplies the logging functions, so that no client's text reaches standard error.
target_compile_definitions(xgrammar PUBLIC
  XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_root}/include
  ${xgrammar_root}/3rdparty/picojson ${xgrammar_root}/3rdparty/dlpack/include)
target_link_libraries(xgrammar PUBLIC Threads::Threads)

set(notices share/licenses)
install(FILES ${xgrammar_root}/LICENSE ${xgrammar_root}/NOTICE
  DESTINATION ${notices}/xgrammar COMPONENT runtime)
install(FILES ${xgrammar_root}/3rdparty/dlpack/LICENSE DESTINATION ${notices}/dlpack COMPONENT runtime)
# picojson's licence is the comment that opens its header.
file(READ ${xgrammar_root}/3rdparty/picojson/picojson.h picojson_head LIMIT 4096)
string(FIND "${picojson_head}" "*/" picojson_end)
string(SUBSTRING "${picojson_head}" 0 ${picojson_end} picojson_licence)
file(WRITE ${xgrammar_root}/3rdparty/picojson/LICENSE "${picojson_licence}*/\n")
install(FILES ${xgrammar_root}/3rdparty/picojson/LICENSE
  DESTINATION ${notices}/picojson COMPONENT runtime)
