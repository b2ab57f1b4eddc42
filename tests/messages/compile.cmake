# Runs the compiler's COMMAND. It must report exactly ERRORS errors, and its output must match EXPECTED.
execute_process(COMMAND ${COMMAND} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE failed)
string(REGEX MATCHALL " error[: ][^d]" errors "${output}")
list(LENGTH errors count)
if(NOT count EQUAL ERRORS OR (failed AND ERRORS EQUAL 0) OR NOT "${output}\n" MATCHES "${EXPECTED}")
  message(FATAL_ERROR "expected ${ERRORS} error(s) and '${EXPECTED}', but got ${count}:\n${output}")
endif()
