#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/receipt_drawing.h"
#include "cli/signals.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

// Ctrl-C stops the answer that is being written. When there is none, it ends the program.
class Interrupter {
 public:
  void watch(const std::shared_ptr<Generation>& generation) {
    const std::scoped_lock lock(mutex_);
    generation_ = generation;
  }

  void interrupt() {
    const std::scoped_lock lock(mutex_);
    if (!generation_) std::_Exit(exit_status_for(SIGINT));
    std::exchange(generation_, nullptr)->cancel();
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Generation> generation_;
};

std::optional<Constraint> constraint_of(const RunOptions& options) {
  if (!options.json_schema) return std::nullopt;
  const std::string& value = *options.json_schema;
  const std::size_t start = value.find_first_not_of(" \t\r\n");
  const bool is_inline = start != std::string::npos && value[start] == '{';
  Constraint constraint{.text = is_inline ? value : read_text_file(value), .field = "--json-schema"};
  // Before the model is loaded, which may take long.
  try {
    parse_json(constraint.text);
  } catch (const Error& error) {
    refuse_field(constraint.field, "{}", error.what());
  }
  return constraint;
}

// Thinking is no part of the answer, so a script that reads standard output does not get it.
void print_thinking(const std::string& text) {
  if (::isatty(STDOUT_FILENO) == 0) {
    std::fputs(harmless(text).c_str(), stderr);
  } else {
    print(surface_of(STDOUT_FILENO).colour ? "\x1b[2m" + harmless(text) + "\x1b[0m" : harmless(text));
  }
}

class Conversation {
 public:
  Conversation(const Options& options, bool interactive)
      : options_(options.run), interactive_(interactive), constraint_(constraint_of(options.run)) {
    handle_signals({SIGINT}, [interrupter = interrupter_](int) { interrupter->interrupt(); });
    engine_ = std::make_unique<Engine>(options.engine);
    require_task(engine_->models().front(), Task::Generate, "run");
    raw_ = options_.raw || !engine_->models().front().has_chat_template;
    if (raw_ && options_.system) refuse("--system needs a chat template, and no --raw");
    clear();
  }
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation() { interrupter_->watch(nullptr); }

  void clear() {
    chat_ = {};
    if (options_.system) chat_.messages.push_back({"system", repair_utf8(*options_.system)});
  }

  // Prints the answer as it comes. Returns false when Ctrl-C stopped it.
  bool answer(const std::string& text) {
    Chat chat = chat_;
    chat.messages.push_back({"user", text});
    const std::shared_ptr<Generation> generation = engine_->submit({.prompt = raw_ ? Prompt(Text{text}) : Prompt(chat),
                                                                    .constraint = constraint_,
                                                                    .max_tokens = options_.max_tokens,
                                                                    .truncate = interactive_});
    interrupter_->watch(generation);
    Message reply{.role = "assistant"};
    Final final;
    while (const std::optional<Event> event = generation->next()) {
      if (const auto* delta = std::get_if<Delta>(&*event)) {
        if (!delta->reasoning.empty()) print_thinking(delta->reasoning);
        reply.reasoning += delta->reasoning;
        if (!reply.reasoning.empty() && reply.content.empty() && !delta->text.empty()) print_thinking("\n\n");
        reply.content += delta->text;
        print(harmless(delta->text));
      } else {
        final = std::get<Final>(*event);
      }
    }
    interrupter_->watch(nullptr);
    print("\n");
    if (options_.stats) {
      fmt::print(stderr, "\n{}", draw_receipt(parse_json(to_json(final.receipt)), surface_of(STDERR_FILENO)));
    }
    if (final.error && final.error->status() != Status::Cancelled) throw Error(*final.error);
    if (final.usage.truncated_tokens > 0)
      std::fputs("(The context is full: the oldest turns were left out.)\n", stderr);
    chat.messages.push_back(std::move(reply));
    chat_ = std::move(chat);
    return !final.error;
  }

 private:
  const RunOptions& options_;
  const bool interactive_;
  const std::optional<Constraint> constraint_;
  const std::shared_ptr<Interrupter> interrupter_ = std::make_shared<Interrupter>();
  std::unique_ptr<Engine> engine_;
  bool raw_ = false;
  Chat chat_;
};

std::string read_standard_input() {
  constexpr std::size_t kMaxBytes = std::size_t{32} << 20;
  std::string bytes;
  std::array<char, 65536> piece{};
  while (const std::size_t size = std::fread(piece.data(), 1, piece.size(), stdin)) {
    bytes.append(piece.data(), size);
    if (bytes.size() > kMaxBytes) refuse("standard input is over the limit of 32 MiB");
  }
  std::string text(without_byte_order_mark(bytes));
  if (!is_valid_utf8(text)) refuse("standard input is not UTF-8 text");
  // As in a shell's $(...): the line end that `echo` adds is no part of the prompt.
  return text.erase(text.find_last_not_of("\r\n") + 1);
}

// A script's standard input is often a pipe that nobody will ever write to or close.
bool input_arrives() {
  constexpr int kWaitMilliseconds = 2000;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (::poll(&input, 1, kWaitMilliseconds) != 0) return true;
  write_log(LogLevel::Warning, "going on without standard input, which is silent; --stdin waits for it");
  return false;
}

// Piped input comes first, so that the argument can be a question about it.
std::string single_prompt(const RunOptions& options, bool on_terminal) {
  const bool read = options.wait_for_input || (!on_terminal && (!options.prompt || input_arrives()));
  const std::string input = read ? read_standard_input() : "";
  const std::string argument = options.prompt.value_or("");
  if (!is_valid_utf8(argument)) refuse("the prompt is not UTF-8 text");
  if (input.empty() && argument.empty()) refuse("the prompt is empty; give it as an argument or on standard input");
  return input + (input.empty() || argument.empty() ? "" : "\n\n") + argument;
}

void chat(Conversation& conversation) {
  std::fputs("Ctrl-C stops an answer, /clear starts again, /exit or Ctrl-D leaves.\n", stderr);
  for (std::string line; std::fputs("\n> ", stderr), std::getline(std::cin, line) && line != "/exit";) {
    try {
      if (line == "/clear") {
        conversation.clear();
      } else if (!line.empty()) {
        conversation.answer(repair_utf8(line));
      }
    } catch (const Error& error) {
      if (error.status() != Status::InvalidArgument) throw;
      std::fprintf(stderr, "%s\n", printable(error.what()).c_str());
    }
  }
  if (std::cin.eof()) std::fputs("\n", stderr);
}

}  // namespace

int run(const Options& options) {
  const bool on_terminal = ::isatty(STDIN_FILENO) != 0;
  if (on_terminal && !options.run.prompt && !options.run.wait_for_input) {
    Conversation conversation(options, /*interactive=*/true);
    chat(conversation);
    return 0;
  }
  const std::string prompt = single_prompt(options.run, on_terminal);
  return Conversation(options, /*interactive=*/false).answer(prompt) ? 0 : exit_status_for(SIGINT);
}

}  // namespace tickwise::cli
