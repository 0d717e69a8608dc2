ingot_module(engine ingot_text ingot_plan ingot_hub)
foreach(module model image runtime cpu cuda mlx)
  if(TARGET ingot_${module})
    target_link_libraries(ingot_engine PUBLIC ingot_${module})
  endif()
endforeach()
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS INGOT_VERSION="${PROJECT_VERSION}")

# For our own programs, which hold the engine themselves: the public headers alone.
add_library(ingot_static INTERFACE)
target_include_directories(ingot_static INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ingot_static INTERFACE $<LINK_ONLY:ingot_engine>)
