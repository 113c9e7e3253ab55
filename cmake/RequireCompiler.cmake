# Without a compiler CMake cannot look for the libraries, so this names all that a build needs.
# XGrammar is built with g++, whichever compiler builds the rest.
find_program(TICKWISE_GXX g++)
if(NOT TICKWISE_GXX)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/../scripts/packages.sh groups)
  set(wanted build ${TICKWISE_GPU})
  if(TICKWISE_PYTHON)
    list(APPEND wanted wheel)
  endif()
  set(packages "")
  foreach(group ${wanted})
    if(groups MATCHES "\\[${group}\\]=\"([^\"]+)\"")
      string(REGEX REPLACE "[ \n]+" " " packages "${packages} ${CMAKE_MATCH_1}")
    endif()
  endforeach()
  message(FATAL_ERROR "g++ is missing. On Debian 12, run this; elsewhere, install the equivalents:\n"
                      "  sudo apt-get update && sudo apt-get install${packages}")
endif()
