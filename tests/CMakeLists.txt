# Every folder below with a CMakeLists.txt of its own.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(REMOVE_ITEM lists CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  string(REPLACE / _ flat ${folder})
  add_subdirectory(${folder} ${flat})
endforeach()
