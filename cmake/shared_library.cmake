# libingot, which programs link as ingot::ingot.
add_library(ingot_library SHARED $<TARGET_OBJECTS:ingot_engine> $<TARGET_OBJECTS:ingot_bindings>)
add_library(ingot::ingot ALIAS ingot_library)
set_target_properties(ingot_library PROPERTIES
  OUTPUT_NAME ingot EXPORT_NAME ingot VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(ingot_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(ingot_library INTERFACE cxx_std_20)
target_link_libraries(ingot_library PRIVATE ingot_engine)
get_property(ingot_link_flags GLOBAL PROPERTY INGOT_MLX_LINK_FLAGS)
target_link_options(ingot_library INTERFACE "$<BUILD_INTERFACE:${ingot_link_flags}>")

# C++ structs grow, so a C++ program loads only the minor release that it was linked with. A C program loads any.
ingot_public_symbols(cpp_symbols)
set(c_symbols "ingot_[a-z]*")
ingot_export_only(ingot_library
  INGOT_C c_symbols
  INGOT_CXX_${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} cpp_symbols)
