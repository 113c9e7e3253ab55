set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The program and the shared libraries link the same objects. Nothing replaces our functions, so they may be inlined.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)

# A multiply-add that the compiler fuses in one instantiation and not in another changes a result's bits.
add_compile_options(-ffp-contract=off)
add_compile_options(-Wall -Wextra $<$<NOT:$<BOOL:${TICKWISE_ALLOW_WARNINGS}>>:-Werror> -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these inside its own std::string, std::optional and intrinsics headers.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  # This one takes the sources of a bundle for headers.
  add_compile_options(-Wno-subobject-linkage)
endif()

if(TICKWISE_SANITIZE)
  add_compile_options(-fsanitize=${TICKWISE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${TICKWISE_SANITIZE})
endif()

if(TICKWISE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let checkouts in different folders share their objects.
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${checkout} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
