# convoy_native_architectures(<variable> [<architecture>...])
#
# Sets the variable to the GPUs of this machine, in the form that CUDA_ARCHITECTURES takes. Unlike `native`, it gives 90a
# for Hopper, whose fastest kernels need that. Without a GPU it gives the remaining arguments, or Ampere and later.
function(convoy_native_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE found ERROR_QUIET
                  RESULT_VARIABLE failed)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${found}")
  if(found AND NOT failed)
    list(REMOVE_DUPLICATES found)
    list(TRANSFORM found REPLACE "\\." "")
    list(TRANSFORM found REPLACE "^90$" 90a)
    list(TRANSFORM found APPEND -real)
  elseif(ARGN)
    set(found ${ARGN})
  else()
    set(found 80 90a-real)
    message(STATUS "convoy: nvidia-smi names no GPU, so ${result} is ${found}")
  endif()
  set(${result} ${found} PARENT_SCOPE)
endfunction()
