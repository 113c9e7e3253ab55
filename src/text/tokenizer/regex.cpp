#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise {
namespace {

// Real patterns take a few steps per byte. The limit only ends one that backtracks without bound.
constexpr std::size_t kStepsPerByte = 64;
constexpr std::size_t kBaseSteps = 1'000'000;

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2's \s also takes U+180E, which Unicode no longer counts as white space.
std::string in_pcre2_syntax(std::string_view pattern) {
  std::string result;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view pair = pattern.substr(i, 2);
    if (pair == "&&") refuse("the pattern {} intersects character classes, which is not supported", quote(pattern));
    if (pattern[i] != '\\') {
      result += pattern[i];
      continue;
    }
    result += pair == "\\s" ? "\\p{White_Space}" : pair == "\\S" ? "\\P{White_Space}" : pair;
    ++i;
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string source = in_pcre2_syntax(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) refuse("the pattern {} is not valid: {}", quote(pattern), error_text(error));
  code_.reset(code, pcre2_code_free);
  // Where the system forbids generated code, matching falls back to the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < 0x80) {
      pattern += fmt::format("\\x{{{:x}}}", static_cast<int>(byte));
    } else {
      pattern += byte;
    }
  }
  return Regex(pattern);
}

struct Regex::Matcher::State {
  const pcre2_code* code;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{pcre2_match_data_create(1, nullptr),
                                                                           pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{pcre2_match_context_create(nullptr),
                                                                                    pcre2_match_context_free};

  int match(std::string_view text, std::size_t from, std::uint32_t options) const {
    return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, options | PCRE2_NO_UTF_CHECK,
                       data.get(), context.get());
  }
};

Regex::Matcher::Matcher(const Regex& regex) : state_(new State{regex.code_.get()}) {
  if (!state_->data || !state_->context) throw std::bad_alloc();
}

Regex::Matcher::~Matcher() = default;

const std::vector<MarkedText::Range>& Regex::Matcher::find_all(std::string_view text) {
  matches_.clear();
  pcre2_set_match_limit(state_->context.get(),
                        std::min<std::size_t>(kBaseSteps + kStepsPerByte * text.size(), UINT32_MAX));
  for (std::size_t from = 0; from < text.size();) {
    int result = state_->match(text, from, 0);
    // A repeated group fills the JIT's small stack on a long run. The interpreter keeps its frames on the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = state_->match(text, from, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) refuse("the tokenizer's pattern cannot split this text: {}", error_text(result));
    const PCRE2_SIZE* match = pcre2_get_ovector_pointer(state_->data.get());
    matches_.push_back({match[0], match[1]});
    from = match[1];
    if (match[0] == from && from < text.size()) from += decode_utf8(text.substr(from)).size;
  }
  return matches_;
}

}  // namespace tickwise
