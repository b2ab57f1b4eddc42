include(${CMAKE_CURRENT_LIST_DIR}/convoy-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/convoy-architectures.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/convoy-cudnn.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/convoy-kernels.cmake)

foreach(convoy_component IN LISTS convoy_FIND_COMPONENTS)
  if(convoy_FIND_REQUIRED_${convoy_component} AND NOT TARGET convoy::${convoy_component})
    set(convoy_FOUND FALSE)
    set(convoy_NOT_FOUND_MESSAGE
        "Component ${convoy_component} was not found. The only one is cudnn: set CUDNN_ROOT to where cuDNN lies.")
  endif()
endforeach()
