// Streams the answer to a question, and then says where the time went. Usage: chat MODEL QUESTION
#include <tickwise/engine.h>
#include <tickwise/log.h>

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: chat MODEL QUESTION\n";
    return 2;
  }
  tickwise::set_log_level(tickwise::LogLevel::Warning);
  tickwise::Engine engine({.models = {{.source = argv[1]}}});

  tickwise::Request request;
  request.prompt = tickwise::Chat{.messages = {{.role = "user", .content = argv[2]}}};
  request.sampling.temperature = 0;
  request.max_tokens = 64;

  const auto generation = engine.submit(request);
  while (const auto event = generation->next()) {
    if (const auto* delta = std::get_if<tickwise::Delta>(&*event)) std::cout << delta->text << std::flush;
    if (const auto* end = std::get_if<tickwise::Final>(&*event)) {
      if (end->error) throw tickwise::Error(*end->error);
      std::cout << "\n\n"
                << end->usage.completion_tokens << " tokens on " << engine.backends().selected << ". "
                << end->receipt.verdict << '\n';
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "chat: " << error.what() << '\n';
  return 1;
}
