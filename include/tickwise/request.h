#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tickwise/chat.h"
#include "tickwise/token.h"

namespace tickwise {

namespace telemetry {
class Timeline;
}

// Raw text. It may spell control tokens.
struct Text {
  std::string text;
  bool add_special_tokens = true;  // Adds BOS where the model wants one and the text does not start with it.
  // What follows the answer, for a model that can fill in the middle. It never spells control tokens.
  std::optional<std::string> suffix;
};

using Prompt = std::variant<Text, std::vector<Token>, Chat>;

// An unset value takes the model's default, and failing that the one that leaves the distribution unchanged.
struct Sampling {
  std::optional<float> temperature;  // 0 picks the most likely token.
  std::optional<int> top_k;          // 0 or -1 keeps all.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> typical_p;
  std::optional<float> repetition_penalty;  // Over the prompt and the output.
  std::optional<float> presence_penalty;    // Over the output.
  std::optional<float> frequency_penalty;   // Over the output.
  std::optional<float> top_n_sigma;         // Keeps the logits within this many standard deviations of the highest.
  // DRY penalises a token that would extend a run of tokens that has occurred before. A multiplier of 0 turns it off.
  std::optional<float> dry_multiplier;
  std::optional<float> dry_base;
  std::optional<int> dry_allowed_length;
  std::optional<int> dry_penalty_last_n;  // How far back it looks. -1 is all the way.
  std::optional<std::vector<std::string>> dry_sequence_breakers;
  // With this probability, XTC drops the tokens above the threshold but for the least likely of them.
  std::optional<float> xtc_probability;
  std::optional<float> xtc_threshold;
  std::optional<int> mirostat;  // 0 is off, and 2 is Mirostat 2.
  std::optional<float> mirostat_tau;
  std::optional<float> mirostat_eta;
  std::map<Token, float> logit_bias;
  std::optional<std::uint64_t> seed;  // Unset draws a fresh one.
};

// What the answer must match. It applies after the model's thinking, and not to tool calls.
struct Constraint {
  enum class Kind { JsonSchema, Regex, Choice, Grammar };

  Kind kind = Kind::JsonSchema;
  std::string text;                  // The schema, the regular expression, or the grammar in GBNF.
  std::vector<std::string> choices;  // For Kind::Choice.
  std::string field = "constraint";  // How an error names it.
};

enum class Priority { High, Normal, Low };

// Who sent a request. The server fills this from the API key.
struct Caller {
  std::string name;         // Callers get equal shares of the engine's time.
  std::string cache_group;  // Only requests with the same group and the same cache_salt share cached state.
};

inline constexpr int kMaxChoices = 64;
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr std::size_t kMaxStopStrings = 16;
inline constexpr std::size_t kMaxStopStringBytes = 1024;

struct Request {
  std::string model;  // With one model configured, any value selects it.
  Prompt prompt;
  Sampling sampling;
  std::optional<Constraint> constraint;
  std::optional<int> max_tokens;  // Clamped to what the context leaves. It may be 0 with `echo`.
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<std::string> stop;
  int n = 1;
  std::optional<int> best_of;   // Generates this many and returns the n with the highest mean logprob, at the end.
  std::optional<int> logprobs;  // How many of the most likely alternatives come with each token's own logprob.
  bool echo = false;            // An Echo comes first. With `logprobs`, no part of the prompt is taken from the cache.
  Priority priority = Priority::Normal;
  std::optional<std::chrono::duration<double>> timeout;  // From submission.
  bool truncate = false;  // Drop the oldest turns or tokens of a prompt that is too long, rather than refuse it.
  Caller caller;
  std::string cache_salt;
  // For a caller whose request began before it was submitted, from the engine's Telemetry. Null: the engine begins one.
  // A caller that finishes it before the engine does decides the receipt's outcome.
  std::shared_ptr<telemetry::Timeline> timeline;
};

// How the vectors of an input's tokens become the input's own: their mean, the first or the last. None keeps them all.
enum class Pooling { Mean, Cls, Last, None };

// "mean", "cls", "last" or "none".
std::string_view name_of(Pooling pooling);

// The most inputs or documents of one request.
inline constexpr std::size_t kMaxInputs = 16384;

// What embedding and rerank requests have in common. The fields mean what they do in a Request.
struct BatchRequest {
  std::string model;
  bool truncate = false;  // Drop the end of a text that is too long, rather than refuse the request.
  Priority priority = Priority::Normal;
  std::optional<std::chrono::duration<double>> timeout;
  Caller caller;
  std::string cache_salt;
  std::shared_ptr<telemetry::Timeline> timeline;
};

// Text never spells control tokens, and gets those that the model wants around it. Token ids are taken as they are.
using EmbeddingInput = std::variant<std::string, std::vector<Token>>;

struct EmbeddingRequest : BatchRequest {
  std::vector<EmbeddingInput> inputs;  // An error names one as "input[3]". None may be empty.
  std::optional<int> dimensions;       // Keeps this many leading values of each vector.
  bool normalize = true;               // To unit length, after `dimensions`.
};

// Its strings never become control tokens.
struct RerankRequest : BatchRequest {
  std::string query;
  std::vector<std::string> documents;  // An error names one as "documents[3]".
  std::optional<int> top_n;            // Unset, or more than there are: all.
  std::string instruction;             // What makes a document relevant, for a model that is prompted. May be empty.
};

}  // namespace tickwise
