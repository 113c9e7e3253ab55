#include "engine/ngram_drafter.h"

#include <algorithm>
#include <bit>

namespace tickwise {
namespace {

constexpr int kShortestMatch = 2;
// These two bound a look-up to about a microsecond, however repetitive the text.
constexpr int kLongestMatch = 32;
constexpr int kMostCandidates = 32;

}  // namespace

NgramDrafter::NgramDrafter(std::span<const Token> prompt) : tokens_(prompt.begin(), prompt.end()) {
  rebuild();
}

std::size_t NgramDrafter::bucket(int end) const {
  const std::uint64_t pair = static_cast<std::uint64_t>(tokens_[end - 2]) << 32 | tokens_[end - 1];
  return pair * 0x9E3779B97F4A7C15 >> (64 - std::countr_zero(latest_.size()));
}

void NgramDrafter::index(int end) {
  if (end < kShortestMatch) return;
  int& latest = latest_[bucket(end)];
  previous_[end] = latest;
  latest = end;
}

void NgramDrafter::rebuild() {
  const std::size_t capacity = std::bit_ceil(tokens_.size() + 256);
  latest_.assign(capacity, 0);
  previous_.assign(capacity, 0);
  for (int end = 1; end <= std::ssize(tokens_); ++end) index(end);
}

void NgramDrafter::append(Token token) {
  tokens_.push_back(token);
  if (tokens_.size() < previous_.size()) {
    index(static_cast<int>(tokens_.size()));
  } else {
    rebuild();
  }
}

int NgramDrafter::match_length(int end) const {
  const int most = std::min(end, kLongestMatch);
  int length = 0;
  while (length < most && tokens_[end - 1 - length] == tokens_[tokens_.size() - 1 - length]) ++length;
  return length;
}

std::vector<Token> NgramDrafter::guess(int most) {
  const int size = static_cast<int>(tokens_.size());
  int best_end = 0;
  int best_length = kShortestMatch - 1;
  const auto consider = [&](int end) {
    const int length = match_length(end);
    if (length <= best_length) return;
    best_end = end;
    best_length = length;
  };
  for (int end = previous_[size], seen = 0; end != 0 && seen < kMostCandidates; end = previous_[end], ++seen) {
    consider(end);
  }
  // While a passage is being copied, a common pair may have more recent places than are looked at.
  if (distance_ != 0) consider(size - distance_);
  if (best_end == 0) return {};

  distance_ = size - best_end;
  std::vector<Token> guesses(std::min(most, 2 * (best_length - 1)));
  for (std::size_t i = 0; i < guesses.size(); ++i) guesses[i] = tokens_[best_end + i % distance_];
  return guesses;
}

}  // namespace tickwise
