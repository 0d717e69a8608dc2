if(INGOT_MLX)
  include(${PROJECT_SOURCE_DIR}/cmake/mlx.cmake)
endif()
if(NOT TARGET mlx::mlx)
  return()
endif()
ingot_module(mlx ingot_plan mlx::mlx)
target_compile_definitions(ingot_mlx INTERFACE INGOT_HAS_MLX)

# MLX compiles the kernels at run time, from text.
foreach(name metal cuda heads paged_attention)
  file(READ kernels/${name}.h ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${name}.h)
endforeach()
file(CONFIGURE OUTPUT kernel_sources.cpp @ONLY CONTENT [[
namespace ingot::mlx_device {
extern const char* const kMetalSource = R"source(@metal@)source";
extern const char* const kCudaSource = R"source(@cuda@)source";
extern const char* const kHeadsSource = R"source(@heads@)source";
extern const char* const kPagedAttentionSource = R"source(@paged_attention@)source";
}
]])
target_sources(ingot_mlx PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_sources.cpp)
