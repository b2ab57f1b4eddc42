# The demo is one file: CUDA where there is a toolkit, and plain C++ where there is none.
add_executable(convoy_demo demo/demo.cpp demo/picture.cpp)
if(CONVOY_HAS_CUDA)
  set_source_files_properties(demo/demo.cpp PROPERTIES LANGUAGE CUDA)
endif()
target_compile_definitions(convoy_demo PRIVATE CONVOY_DEMO_PHOTO="${CMAKE_CURRENT_SOURCE_DIR}/demo/astronaut.rgb")
target_link_libraries(convoy_demo PRIVATE convoy::convoy convoy_warnings)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(MAGICK QUIET IMPORTED_TARGET GraphicsMagick++)
endif()
if(TARGET PkgConfig::MAGICK)
  target_link_libraries(convoy_demo PRIVATE PkgConfig::MAGICK)
  target_compile_definitions(convoy_demo PRIVATE CONVOY_DEMO_HAS_MAGICK)
endif()

add_custom_target(run_demo COMMAND convoy_demo WORKING_DIRECTORY ${PROJECT_BINARY_DIR} USES_TERMINAL)

if(CONVOY_HAS_CUDA)
  add_executable(convoy_camera camera/camera.cu)
  target_link_libraries(convoy_camera PRIVATE convoy::convoy convoy_warnings)
endif()

if(CONVOY_HAS_CUDA)
  add_executable(convoy_mobilenet_block mobilenet_block.cu)
  target_link_libraries(convoy_mobilenet_block PRIVATE convoy::convoy convoy_warnings)

  add_executable(convoy_decoder_block decoder_block.cpp)
  target_link_libraries(convoy_decoder_block PRIVATE convoy::kernels convoy_cudart convoy_warnings)
endif()

add_subdirectory(networks)
if(CONVOY_HAS_CUDA AND TARGET convoy::cudnn)
  add_subdirectory(porting)
endif()
