# Makes the library tickwise_<folder> of every source below src/<folder>. A slash in the folder becomes "_".
#   USES       the folders that it may include
#   LIBRARIES  outside libraries that only its sources use
#   OBJECT     its objects are always linked, since folders that do not name it call them
function(tickwise_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 ARG OBJECT "" "USES;LIBRARIES")
  string(REPLACE "/" "_" target "tickwise_${folder}")
  list(TRANSFORM ARG_USES REPLACE "/" "_")
  list(TRANSFORM ARG_USES PREPEND tickwise_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  tickwise_bundle(sources ${PROJECT_SOURCE_DIR}/src)
  if(ARG_OBJECT)
    add_library(${target} OBJECT ${sources})
  else()
    add_library(${target} STATIC ${sources})
  endif()
  target_link_libraries(${target} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
endfunction()

# Compiles a folder of text files into a target, for src/server/embedded_files.h.
function(tickwise_embed_files target function folder)
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  add_custom_command(OUTPUT ${output} DEPENDS ${files} ${script} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} -DFOLDER=${folder} -DOUTPUT=${output} -P ${script})
  target_sources(${target} PRIVATE ${output})
endfunction()
