#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tickwise/error.h"

// Expects the statement to throw an Error whose message holds `text`.
#define EXPECT_REFUSED(statement, text) \
  EXPECT_THAT(::tickwise::test::error_of([&] { statement; }), ::testing::HasSubstr(text))

namespace tickwise::test {

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace tickwise::test
