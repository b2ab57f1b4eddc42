# convoy_add_kernels(TYPES <fp32|fp16|bf16|int8|e4m3|e5m2>...
#                    [PASSES <forward|backward_data|backward_filter>...]
#                    [FAMILIES <FewChannel|Dense|Winograd|Grouped|Depthwise|Own|Cudnn|Direct>...]
#                    [CONVERSIONS] [PREPROCESSING])
#
# Defines convoy::kernels, a static library of those GPU kernels for CMAKE_CUDA_ARCHITECTURES. The defaults are the
# forward pass and convoy's own families. A target that links it makes the usual calls, from plain C++ too.

# The parts that get a file of their own for each type: the family that a user names, the header, the C++ family, the
# types and the passes. Forward and data gradient share a file because they share kernels. This table only spreads the
# work: what it leaves out is compiled with the type's list of candidates.
function(convoy_kernel_parts result)
  set(${result}
      "Dense dense/family.cuh BasicHopperDense<false> fp32|fp16|bf16|int8 forward|backward_data"
      "Dense dense/family.cuh BasicLeanDense<false> fp32|fp16|bf16|int8|e4m3 forward|backward_data"
      "Dense dense/family.cuh HaloDense fp16|bf16|int8|e4m3|e5m2 forward|backward_data"
      "Dense dense/family.cuh BasicPortableDense<true> fp32|fp16|bf16|int8|e4m3|e5m2 forward|backward_data"
      "Dense dense/wgrad/family.cuh DenseFilterGradient fp32|fp16|bf16 backward_filter"
      "Depthwise depthwise/family.cuh Depthwise fp32|fp16|bf16|int8|e4m3|e5m2 forward|backward_data"
      "Depthwise depthwise/family.cuh Depthwise fp32|fp16|bf16 backward_filter"
      "Grouped grouped/family.cuh Grouped fp32|fp16|bf16|int8|e4m3|e5m2 forward|backward_data|backward_filter"
      "FewChannel few_channel/family.cuh FewChannel fp32|fp16|bf16|int8 forward|backward_data"
      "Winograd winograd/family.cuh Winograd fp32 forward|backward_data"
      PARENT_SCOPE)
endfunction()

# Sets bit i of the result if `given` has the i-th of the remaining arguments, and refuses any other word.
function(convoy_bits_of result keyword given)
  set(bits 0)
  foreach(word IN LISTS given)
    list(FIND ARGN ${word} index)
    if(index EQUAL -1)
      list(JOIN ARGN ", " known)
      message(FATAL_ERROR "convoy_add_kernels: ${keyword} has ${word}; choose from ${known}")
    endif()
    math(EXPR bits "${bits} | (1 << ${index})")
  endforeach()
  set(${result} ${bits} PARENT_SCOPE)
endfunction()

function(convoy_add_kernel_source name head body)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/convoy_kernels/${name}.cu)
  file(CONFIGURE OUTPUT ${file} CONTENT "${head}\n\nnamespace convoy::detail {\n${body}}\n" @ONLY)
  target_sources(convoy_kernels PRIVATE ${file})
endfunction()

# Adds the sources for one type: the parts, the list that joins them, and the first layers that read images.
function(convoy_add_kernels_of_type type passes families with_images)
  set(fp32 float)
  set(fp16 Half)
  set(bf16 BFloat16)
  set(int8 std::int8_t)
  set(e4m3 E4M3)
  set(e5m2 E5M2)
  set(element ${${type}})
  if(NOT type MATCHES "fp32|fp16|bf16")
    list(REMOVE_ITEM passes backward_filter)
  endif()
  set(sources ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels)

  set(list_body "")
  convoy_kernel_parts(parts)
  foreach(part IN LISTS parts)
    separate_arguments(part)
    list(POP_FRONT part owner header family part_types part_passes)
    set(own_passes ${passes})
    list(FILTER own_passes INCLUDE REGEX "${part_passes}")
    if(NOT own_passes OR NOT type MATCHES "${part_types}" OR NOT (owner IN_LIST families OR "Own" IN_LIST families))
      continue()
    endif()
    set(body "")
    foreach(pass IN LISTS own_passes)
      string(MAKE_C_IDENTIFIER "add_${type}_${pass}_${family}" function)
      set(adder "add_family<family::${family}, Pass::${pass}, ${element}>")
      string(APPEND body "void ${function}(Kernels::Algorithms& list) { ${adder}(list); }\n")
      string(APPEND list_body "void ${function}(Kernels::Algorithms& list);\n"
                              "template <> void ${adder}(Kernels::Algorithms& list) { ${function}(list); }\n")
    endforeach()
    list(GET own_passes 0 first_pass)
    string(MAKE_C_IDENTIFIER "${type}_${first_pass}_${family}" name)
    convoy_add_kernel_source(${name} "#include \"convoy/gpu/${header}\"" "${body}")
  endforeach()

  foreach(pass IN LISTS passes)
    string(APPEND list_body "template const Kernels& prebuilt::candidates<Pass::${pass}, ${element}>();\n")
  endforeach()
  list(TRANSFORM families PREPEND family::)
  list(JOIN families ", " families)
  convoy_add_kernel_source(${type}_candidates
                           "#define CONVOY_LISTED_FAMILIES ${families}\n#include \"${sources}/candidates.cuh\"" "${list_body}")
  if(with_images AND NOT type MATCHES "e4m3|e5m2")
    convoy_add_kernel_source(${type}_images "#include \"${sources}/image_candidates.cuh\""
                             "template const Kernels& prebuilt::image_candidates<${element}>(bool);\n")
  endif()
endfunction()

function(convoy_add_kernels)
  cmake_parse_arguments(PARSE_ARGV 0 arg "CONVERSIONS;PREPROCESSING" "" "TYPES;PASSES;FAMILIES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_TYPES)
    message(FATAL_ERROR "convoy_add_kernels(${ARGV}): start with TYPES and a list of fp32, fp16, bf16, int8, e4m3 or e5m2")
  endif()
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    message(FATAL_ERROR "convoy_add_kernels: CUDA is not enabled; add it to the LANGUAGES of project()")
  endif()
  if(TARGET convoy_kernels)
    message(FATAL_ERROR "convoy_add_kernels: convoy::kernels exists already; list all that you need in one call")
  endif()
  if(NOT arg_PASSES)
    set(arg_PASSES forward)
  endif()
  if(NOT arg_FAMILIES)
    set(arg_FAMILIES Own)
  endif()
  foreach(list IN ITEMS arg_TYPES arg_PASSES arg_FAMILIES)
    list(REMOVE_DUPLICATES ${list})
  endforeach()
  convoy_bits_of(types TYPES "${arg_TYPES}" fp32 fp16 bf16 int8 e4m3 e5m2)
  convoy_bits_of(calls PASSES "${arg_PASSES}" forward backward_data backward_filter)
  convoy_bits_of(unused FAMILIES "${arg_FAMILIES}" FewChannel Dense Winograd Grouped Depthwise Own Cudnn Direct)

  add_library(convoy_kernels STATIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/dispatch.cu
                                    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/norms.cu)
  add_library(convoy::kernels ALIAS convoy_kernels)
  set_target_properties(convoy_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(convoy_kernels PUBLIC convoy::convoy)
  target_include_directories(convoy_kernels SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  if("Cudnn" IN_LIST arg_FAMILIES)
    if(NOT TARGET convoy::cudnn)
      message(FATAL_ERROR "convoy_add_kernels: FAMILIES has Cudnn, but cuDNN was not found; set CUDNN_ROOT")
    endif()
    target_link_libraries(convoy_kernels PRIVATE convoy::cudnn)
  endif()

  foreach(type IN LISTS arg_TYPES)
    convoy_add_kernels_of_type(${type} "${arg_PASSES}" "${arg_FAMILIES}" ${arg_PREPROCESSING})
  endforeach()
  if(arg_CONVERSIONS)
    target_sources(convoy_kernels PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/conversions.cu)
    math(EXPR calls "${calls} | 8")
  endif()
  if(arg_PREPROCESSING)
    target_sources(convoy_kernels PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/preprocessing.cu)
    math(EXPR calls "${calls} | 16")
  endif()
  target_compile_definitions(convoy_kernels INTERFACE CONVOY_PREBUILT_CALLS=${calls} CONVOY_PREBUILT_TYPES=${types})
endfunction()
