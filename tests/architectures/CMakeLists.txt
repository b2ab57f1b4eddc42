# Each object is linked into the tests, and also into a shared library that they open. As PTX, it runs on any later GPU.
foreach(architecture 75 80)
  set(part convoy_part_for_${architecture})
  add_library(${part}_object OBJECT part.cu)
  set_target_properties(${part}_object PROPERTIES CUDA_ARCHITECTURES ${architecture}-virtual POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${part}_object PRIVATE CONVOY_PART=${part})
  # Without inlining, every function is a symbol that the linker could merge.
  target_compile_options(${part}_object PRIVATE -Xcompiler=-fno-inline)
  target_include_directories(${part}_object PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${part}_object PRIVATE convoy::convoy convoy_warnings)

  add_library(${part} MODULE $<TARGET_OBJECTS:${part}_object>)
  target_link_libraries(${part} PRIVATE convoy_cudart)
  target_sources(convoy_tests PRIVATE $<TARGET_OBJECTS:${part}_object>)
  add_dependencies(convoy_tests ${part})
endforeach()
set_property(TARGET convoy_tests APPEND PROPERTY BUILD_RPATH $ORIGIN/architectures)

# The flagged file is linked first, so its copy would win wherever the linker merged the two.
foreach(kind flagged plain)
  add_library(convoy_${kind}_file OBJECT flags.cu)
  target_compile_options(convoy_${kind}_file PRIVATE -Xcompiler=-fno-inline)
  target_include_directories(convoy_${kind}_file PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(convoy_${kind}_file PRIVATE convoy::convoy convoy_warnings)
  target_sources(convoy_tests PRIVATE $<TARGET_OBJECTS:convoy_${kind}_file>)
endforeach()
target_compile_options(convoy_flagged_file PRIVATE --default-stream=per-thread --use_fast_math)
