#include "sampling/dry.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "text/tokenizer.h"

namespace tickwise {
namespace {

// The defaults are llama.cpp's.
constexpr float kDryBase = 1.75;
constexpr int kDryAllowedLength = 2;
constexpr int kDryWindow = 64;

// For each distance, how many of the last tokens equal those that far before them. This is the Z algorithm, backwards.
void find_repeats(std::span<const Token> tokens, std::vector<int>& lengths) {
  const int count = static_cast<int>(tokens.size());
  const auto back = tokens.rbegin();
  lengths.assign(count, 0);
  int furthest = 0;  // The distance whose repeat reaches furthest back.
  for (int distance = 1; distance < count; ++distance) {
    const int known = furthest + lengths[furthest] - distance;
    int length = known > 0 ? std::min(known, lengths[distance - furthest]) : 0;
    while (distance + length < count && back[length] == back[distance + length]) ++length;
    lengths[distance] = length;
    if (length > known) furthest = distance;
  }
}

}  // namespace

bool DryPenalty::is_on(const Sampling& sampling) {
  return sampling.dry_multiplier.value_or(0) > 0 && sampling.dry_penalty_last_n != 0;
}

DryPenalty::DryPenalty(const Sampling& sampling, std::span<const Token> prompt, const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer),
      multiplier_(sampling.dry_multiplier.value_or(0)),
      base_(sampling.dry_base.value_or(kDryBase)),
      allowed_length_(sampling.dry_allowed_length.value_or(kDryAllowedLength)),
      window_(sampling.dry_penalty_last_n == -1 ? SIZE_MAX : sampling.dry_penalty_last_n.value_or(kDryWindow)) {
  add_breakers(sampling.dry_sequence_breakers.value_or(std::vector<std::string>{"\n", ":", "\"", "*"}));
  for (const Token token : prompt.last(std::min(window_, prompt.size()))) append(token);
}

void DryPenalty::add_breakers(std::span<const std::string> spellings) {
  places_.resize(256 * spellings.size());
  for (const std::string& spelling : spellings) {
    for (std::size_t place = 0; place < spelling.size(); ++place) {
      const auto byte = static_cast<unsigned char>(spelling[place]);
      places_[byte * spellings.size() + breakers_.size()] |= std::uint64_t{1} << place;
    }
    breakers_.push_back({.length = spelling.size()});
  }
}

void DryPenalty::append(Token token) {
  bool ends = false;
  bool holds = false;
  std::size_t read = 0;
  for (const char byte : tokenizer_->bytes(token)) {
    ++read;
    const std::uint64_t* places = places_.data() + static_cast<unsigned char>(byte) * breakers_.size();
    for (Breaker& breaker : breakers_) {
      breaker.matched = (breaker.matched << 1 | 1) & *places++;
      if (breaker.matched == 0 || breaker.matched >> (breaker.length - 1) == 0) continue;
      ends = true;
      holds |= breaker.length <= read;
    }
  }
  tokens_.push_back(token);
  holds_breaker_.push_back(holds);
  unbroken_ = ends ? 0 : unbroken_ + 1;
}

void DryPenalty::apply(std::span<float> logits) const {
  if (unbroken_ < allowed_length_) return;
  thread_local std::vector<int> repeats;
  find_repeats(std::span(tokens_).last(std::min(window_, tokens_.size())), repeats);

  // By token: one more than the longest run that it would extend. All 0 between calls.
  thread_local std::vector<int> longest;
  longest.resize(std::max(longest.size(), logits.size()));
  const auto for_each_follower = [&](const auto& visit) {
    for (std::size_t distance = 1; distance < repeats.size(); ++distance) {
      const std::size_t next = tokens_.size() - distance;
      if (repeats[distance] < allowed_length_ || holds_breaker_[next] || tokens_[next] >= std::ssize(logits)) continue;
      visit(tokens_[next], std::min(repeats[distance], unbroken_));
    }
  };
  for_each_follower([&](Token token, int run) { longest[token] = std::max(longest[token], run + 1); });
  for_each_follower([&](Token token, int run) {
    if (longest[token] != run + 1) return;
    longest[token] = 0;
    if (!std::isfinite(logits[token])) return;
    const double lowered = logits[token] - multiplier_ * std::pow(base_, run - allowed_length_);
    logits[token] = static_cast<float>(std::max<double>(lowered, std::numeric_limits<float>::lowest()));
  });
}

}  // namespace tickwise
