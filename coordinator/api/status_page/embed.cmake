# cmake -DFILES=a;b -DOUTPUT=x.cc -P embed.cmake: defines page_files(), each file a raw string.

set(type_of.css "text/css")
set(type_of.html "text/html")
set(type_of.js "text/javascript")
set(type_of.svg "image/svg+xml")

foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  cmake_path(GET path EXTENSION LAST_ONLY suffix)
  if(DEFINED type_of${suffix})  # an editor's backup is not
    file(READ ${path} text)
    string(APPEND entries
      "{\"${name}\", \"${type_of${suffix}}; charset=utf-8\", R\"embedded(${text})embedded\"},\n")
  endif()
endforeach()

file(WRITE ${OUTPUT} "#include \"coordinator/api/status_page/page_files.h\"

std::span<const lockstep::PageFile> lockstep::page_files() {
  static constexpr PageFile kFiles[] = {
${entries}};
  return kFiles;
}
")
