# Builds the chat page into ingot_server, with the Markdown parser `marked` from the system's package.
# The folders are Debian's, Homebrew's and npm's.
find_file(INGOT_MARKED NAMES marked.umd.js
  PATH_SUFFIXES share/javascript/marked opt/marked/libexec/lib/node_modules/marked/lib lib/node_modules/marked/lib
  NO_CMAKE_FIND_ROOT_PATH DOC "marked's build for browsers, release 4 or later")

set(marked "")
set(marked_license "")
if(INGOT_MARKED)
  cmake_path(GET INGOT_MARKED PARENT_PATH folder)
  find_file(INGOT_MARKED_LICENSE NAMES LICENSE LICENSE.md copyright
    PATHS ${folder} ${folder}/.. ${folder}/../../doc/libjs-marked
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "marked's licence, which is built in beside it")
  foreach(name INGOT_MARKED INGOT_MARKED_LICENSE)
    if(NOT EXISTS "${${name}}")
      message(FATAL_ERROR "The chat page needs marked and its licence, and ${name} is no file: '${${name}}'. "
                          "Set it, or build the page without Markdown with -DINGOT_MARKED=OFF.")
    endif()
  endforeach()
  set(marked ${INGOT_MARKED})
  set(marked_license ${INGOT_MARKED_LICENSE})
elseif(INGOT_MARKED MATCHES "NOTFOUND$")
  message(WARNING "marked was not found, so the chat page will show Markdown as plain text. Run "
                  "`apt install libjs-marked` or `brew install marked`, or set INGOT_MARKED, and configure again.")
endif()

file(GLOB page CONFIGURE_DEPENDS web/page/*.html web/page/*.css web/page/*.js web/page/*.svg)
list(FILTER page EXCLUDE REGEX "/\\.[^/]*$")  # Editors' hidden files.
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/web_files.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DOUTPUT=${embedded}" "-DFILES=${page}" "-DMARKED=${marked}"
          "-DMARKED_LICENSE=${marked_license}" -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${page} ${marked} ${marked_license} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Embedding the chat page" VERBATIM)
target_sources(ingot_server PRIVATE ${embedded})
