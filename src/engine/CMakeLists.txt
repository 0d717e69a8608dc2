ingot_module(engine ingot_text ingot_plan)
foreach(module model image runtime cpu cuda mlx)
  if(TARGET ingot_${module})
    target_link_libraries(ingot_engine PUBLIC ingot_${module})
  endif()
endforeach()
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS INGOT_VERSION="${PROJECT_VERSION}")

# What programs link: the public headers alone.
add_library(ingot_library INTERFACE)
add_library(ingot::ingot ALIAS ingot_library)
target_include_directories(ingot_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(ingot_library INTERFACE cxx_std_20)
target_link_libraries(ingot_library INTERFACE $<LINK_ONLY:ingot_engine>)
