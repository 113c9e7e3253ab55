# Makes the program <name>_fuzz of <name>_fuzz.cpp, linked to the one folder of src whose parser it feeds.
function(tickwise_fuzzer name folder)
  if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}_fuzz.cpp)
    return()
  endif()
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE tickwise_${folder})
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name}_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzzers ${name}_fuzz)
endfunction()

add_custom_target(fuzzers)
tickwise_fuzzer(gguf formats)
tickwise_fuzzer(safetensors formats)
tickwise_fuzzer(jinja text)
tickwise_fuzzer(grammar grammar)
# The parser's own sources, so that fuzzing needs no build of the engine or of Asio.
tickwise_fuzzer(request base)
set(parsers anthropic/request chat_fields common_fields fields generation_fields openai/chat_request
            openai/completion_request openai/requests openai/responses_request openai/tool_use sampling_fields)
list(TRANSFORM parsers REPLACE ".+" "../../src/server/\\0.cpp")
target_sources(request_fuzz PRIVATE ${parsers})
