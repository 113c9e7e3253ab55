#pragma once

#include <vector>

#include "harness.h"

namespace tickwise::test {

// Prompts that part inside a page. Four are admitted together and then outgrow 448 tokens; the last passes every window
// and a span's end. The answers draw on three tokens, so that n-gram drafts are made, and are right only at times.
inline std::vector<Request> repetitive_requests() {
  const std::vector<Token> shared = random_tokens(40, 1);
  std::vector<Request> requests;
  for (const int length : {2, 9, 15, 20, 120}) {
    const int max_tokens = length < 100 ? 150 : 10;
    requests.push_back(repetitive(seeded(joined(shared, random_tokens(length, length)), max_tokens, length)));
    requests.back().sampling.temperature = 2;  // Or one answer settles into a loop, and drafts race it to its end.
  }
  return requests;
}

}  // namespace tickwise::test
