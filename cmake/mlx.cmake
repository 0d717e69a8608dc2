# Defines the target mlx::mlx if MLX is found, under MLX_ROOT or else in the system's prefixes.
# The CMake config in MLX's macOS wheel names paths of the machine that built it, so it is not used.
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
if(mlx_version VERSION_LESS 0.31.1)
  message(FATAL_ERROR "${mlx_library} is MLX ${mlx_version}: upgrade it to 0.31.1, or set INGOT_MLX=OFF")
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
