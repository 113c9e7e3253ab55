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

namespace tickwise {

namespace telemetry {
class Timeline;
}

using Token = std::int32_t;

// Raw text. It may spell control tokens.
struct Text {
  std::string text;
  bool add_special_tokens = true;  // Adds BOS where the model wants one and the text does not start with it.
};

struct Message {
  std::string role;  // system, developer, user, assistant or tool.
  std::string content;
  std::string name;  // Optional.
};

// A conversation for the model's chat template. Its strings never become control tokens.
struct Chat {
  std::vector<Message> messages;
  bool add_generation_prompt = true;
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
  std::map<Token, float> logit_bias;
  std::optional<std::uint64_t> seed;  // Unset draws a fresh one.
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
  std::optional<int> max_tokens;  // Clamped to what the context leaves.
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<std::string> stop;
  int n = 1;
  std::optional<int> best_of;   // Generates this many and returns the n with the highest mean logprob, at the end.
  std::optional<int> logprobs;  // How many of the most likely alternatives come with each token's own logprob.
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
