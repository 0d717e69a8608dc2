# Writes OUTPUT, the C++ source of `web_files`: FILES, and MARKED with its MARKED_LICENSE if they were found.
set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.txt "text/plain; charset=utf-8")
set(type.svg "image/svg+xml")

function(embed name file)
  cmake_path(GET name EXTENSION LAST_ONLY extension)
  if(NOT DEFINED type${extension})
    message(FATAL_ERROR "${file} has no known media type")
  endif()
  set(path /web/${name})
  if(name STREQUAL "index.html")
    set(path /)
  endif()
  set(bytes "")
  if(file)
    file(READ "${file}" bytes HEX)
  endif()
  string(SHA1 hash "${bytes}")
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(entries "${entries}      {\"${path}\", \"${type${extension}}\", R\"(\"${hash}\")\", \"${bytes}\"sv},\n" PARENT_SCOPE)
endfunction()

foreach(file IN LISTS FILES)
  cmake_path(GET file FILENAME name)
  embed(${name} "${file}")
endforeach()
embed(marked.js "${MARKED}")
embed(marked-license.txt "${MARKED_LICENSE}")

file(WRITE "${OUTPUT}" "#include \"server/web/web.hpp\"

std::span<const ingot::server::WebFile> ingot::server::web_files() {
  using namespace std::string_view_literals;
  static constexpr WebFile files[] = {
${entries}  };
  return files;
}
")
