# What `cmake --install` copies. The files find each other by relative paths, so the prefix may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# find_installed_mlx(TARGET FOLDER): TARGET, once installed in FOLDER, loads the installation's own MLX, if any.
function(find_installed_mlx target folder)
  get_property(copy GLOBAL PROPERTY INGOT_MLX_COPY)
  if(copy)
    file(RELATIVE_PATH path ${folder} ${copy})
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${path}" INSTALL_RPATH_USE_LINK_PATH OFF)
  endif()
endfunction()

find_installed_mlx(ingot_library ${CMAKE_INSTALL_FULL_LIBDIR})
install(TARGETS ingot_library EXPORT ingot INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ingot TYPE INCLUDE)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ingot)
write_basic_package_version_file(ingot-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT ingot NAMESPACE ingot:: FILE ingot-targets.cmake DESTINATION ${config_folder})
file(CONFIGURE OUTPUT ingot-config.cmake CONTENT [[include("${CMAKE_CURRENT_LIST_DIR}/ingot-targets.cmake")]] @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ingot-config.cmake ${PROJECT_BINARY_DIR}/ingot-config-version.cmake
        DESTINATION ${config_folder})

file(RELATIVE_PATH pc_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ingot.pc.in ingot.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ingot.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(doc_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/ingot)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${doc_folder})
install(DIRECTORY docs examples DESTINATION ${doc_folder} PATTERN CMakeLists.txt EXCLUDE)

if(NOT INGOT_COMMAND)
  return()
endif()
find_installed_mlx(ingot ${CMAKE_INSTALL_FULL_BINDIR})
install(TARGETS ingot)
if(INGOT_MARKED)
  install(FILES ${INGOT_MARKED_LICENSE} RENAME LICENSE.marked DESTINATION ${doc_folder})
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  install(FILES cmake/ingot@.service DESTINATION lib/systemd/system)  # Not the library folder, which may be lib64.
endif()
if(CMAKE_CROSSCOMPILING)
  return()
endif()
set(completions ${PROJECT_BINARY_DIR}/completions)
file(MAKE_DIRECTORY ${completions})
foreach(shell bash zsh fish)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:ingot>\" completion ${shell}
                                OUTPUT_FILE \"${completions}/${shell}\" COMMAND_ERROR_IS_FATAL ANY)")
endforeach()
install(FILES ${completions}/bash RENAME ingot DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
install(FILES ${completions}/fish RENAME ingot.fish DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/fish/vendor_completions.d)
# Under /usr, Debian's zsh looks only in a folder of its own.
install(CODE "
  set(folder site-functions)
  if(CMAKE_INSTALL_PREFIX MATCHES \"/usr$\" AND EXISTS /etc/debian_version)
    set(folder vendor-completions)
  endif()
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${CMAKE_INSTALL_DATAROOTDIR}\" zsh \${folder} OUTPUT_VARIABLE folder)
  file(INSTALL \"${completions}/zsh\" RENAME _ingot TYPE FILE DESTINATION \"\${folder}\")")
