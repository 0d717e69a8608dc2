# Defines the target mlx::mlx if MLX is found, under MLX_ROOT or else in the system's prefixes.
# The CMake config in MLX's macOS wheel names paths of the machine that built it, so it is not used.
# MLX changes its C++ interface from one release to the next. ./dev reads this line.
set(mlx_supported 0.32.5)
set(MLX_ROOT "" CACHE PATH "A folder with MLX's include and lib folders")

if(MLX_ROOT)
  set(search PATHS ${MLX_ROOT} NO_DEFAULT_PATH)
endif()
find_path(mlx_include mlx/mlx.h ${search} PATH_SUFFIXES include NO_CACHE)
find_library(mlx_library mlx ${search} PATH_SUFFIXES lib NO_CACHE)
if(NOT mlx_include OR NOT mlx_library)
  if(MLX_ROOT)
    message(FATAL_ERROR "MLX_ROOT is ${MLX_ROOT}, which does not hold MLX")
  endif()
  message(STATUS "MLX was not found: building without the mlx device")
  return()
endif()

file(STRINGS ${mlx_include}/mlx/version.h mlx_version REGEX "^#define MLX_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM mlx_version REPLACE "[^0-9]" "")
list(JOIN mlx_version . mlx_version)
if(NOT mlx_version VERSION_EQUAL mlx_supported)
  message(FATAL_ERROR "${mlx_library} is MLX ${mlx_version}, but ingot needs ${mlx_supported}: build with ./dev, "
                      "which fetches it, or set MLX_ROOT to a folder that holds it, or set INGOT_MLX=OFF")
endif()

message(STATUS "Found MLX ${mlx_version}: ${mlx_library}")
add_library(mlx::mlx SHARED IMPORTED)
set_target_properties(mlx::mlx PROPERTIES
  IMPORTED_LOCATION ${mlx_library} INTERFACE_INCLUDE_DIRECTORIES ${mlx_include})
# The Linux wheel brings its own BLAS, whose dependencies the loader finds but the linker does not.
get_filename_component(mlx_bundled ${mlx_include}/../../mlx_cpu.libs ABSOLUTE)
if(EXISTS ${mlx_bundled})
  target_link_options(mlx::mlx INTERFACE -Wl,-rpath-link,${mlx_bundled})
  set_property(GLOBAL PROPERTY INGOT_MLX_LINK_FLAGS -Wl,-rpath-link,${mlx_bundled})
endif()

# An MLX that was unpacked from a wheel belongs to no package manager, so an installation brings its own copy:
# the library, Metal's kernels beside it, and on Linux the BLAS, all where the library looks for them.
get_filename_component(mlx_wheel ${mlx_include}/../.. ABSOLUTE)
file(GLOB mlx_licenses ${mlx_wheel}/mlx_*.dist-info/licenses/LICENSE)
if(INGOT_INSTALL AND mlx_licenses)
  include(GNUInstallDirs)
  set(mlx_home ${CMAKE_INSTALL_LIBDIR}/ingot)
  install(DIRECTORY ${mlx_include}/../lib DESTINATION ${mlx_home}/mlx PATTERN cmake EXCLUDE)
  list(GET mlx_licenses 0 mlx_license)
  install(FILES ${mlx_license} DESTINATION ${mlx_home}/mlx)
  if(EXISTS ${mlx_bundled})
    install(DIRECTORY ${mlx_bundled} DESTINATION ${mlx_home})
  endif()
  set_property(GLOBAL PROPERTY INGOT_MLX_COPY ${CMAKE_INSTALL_FULL_LIBDIR}/ingot/mlx/lib)
endif()
