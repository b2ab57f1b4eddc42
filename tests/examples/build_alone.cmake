# Installs convoy, copies one FOLDER of the examples into the empty folder WORK, and builds it there. Without
# optimisation and with only the general GPU kernel, since the rest has been compiled once already.
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
file(COPY ${CONVOY}/examples/${FOLDER} DESTINATION ${WORK})
run(${CMAKE_COMMAND} -S ${CONVOY} -B ${WORK}/convoy -DCONVOY_BUILD_TESTS=OFF -DCONVOY_BUILD_EXAMPLES=OFF
    -DCONVOY_BUILD_BENCHMARKS=OFF)
run(${CMAKE_COMMAND} --install ${WORK}/convoy --prefix ${WORK}/prefix)
list(POP_FRONT ARCHITECTURES architecture)
run(${CMAKE_COMMAND} -S ${WORK}/${FOLDER} -B ${WORK}/build -DCMAKE_PREFIX_PATH=${WORK}/prefix -DCMAKE_BUILD_TYPE=None
    -DCMAKE_CUDA_COMPILER=${NVCC} -DCMAKE_CUDA_ARCHITECTURES=${architecture} -DNETWORKS_FAMILIES=Direct)
run(${CMAKE_COMMAND} --build ${WORK}/build)
if(FOLDER STREQUAL networks)
  run(${WORK}/build/convoy_yolov3 --size 32 --precision fp16)
endif()
