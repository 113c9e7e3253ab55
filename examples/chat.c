// Streams the answer to a question, and then prints its usage and receipt. Usage: chat_c MODEL
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tickwise/c_api.h>

static void check(const tickwise_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "chat_c: %s: %s\n", tickwise_error_status(error), tickwise_error_message(error));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "Usage: chat_c MODEL\n");
    return 2;
  }
  check(tickwise_set_log("warning", NULL, NULL));
  tickwise_engine* engine;
  check(tickwise_open(argv[1], "{\"max_context\": 2048}", NULL, NULL, &engine));

  // The body of /v1/chat/completions. Build it with a JSON library once it holds a user's text.
  const char* request =
      "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}],"
      " \"temperature\": 0, \"max_tokens\": 64}";
  tickwise_generation* generation;
  check(tickwise_chat(engine, request, &generation));

  const tickwise_event* event;
  for (check(tickwise_next(generation, &event)); event != NULL; check(tickwise_next(generation, &event))) {
    check(tickwise_event_error(event));
    fputs(tickwise_event_text(event, NULL), stdout);
    if (strcmp(tickwise_event_type(event), "final") == 0) printf("\n\n%s\n", tickwise_event_json(event));
    fflush(stdout);
  }
  tickwise_generation_free(generation);
  tickwise_close(engine);
  return 0;
}
