#ifndef TICKWISE_C_API_H
#define TICKWISE_C_API_H

// Tickwise for C99 and for other languages. docs/library.md gives the JSON that goes in and out.
//
// Handles are opaque and the rest is JSON in UTF-8, so a release adds functions, members and values, and changes none.
// Pass over those that you do not know. No exception leaves a function.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TICKWISE_NOEXCEPT noexcept
extern "C" {
#else
#define TICKWISE_NOEXCEPT
#endif

// Such as "0.1.0".
const char* tickwise_version(void) TICKWISE_NOEXCEPT;

// A function that can fail returns NULL, or an error that the caller frees. It then sets its output to NULL.
typedef struct tickwise_error tickwise_error;

// None of these is NULL, and they live as long as the error.
const char* tickwise_error_message(const tickwise_error* error) TICKWISE_NOEXCEPT;  // One line that names the cause.
const char* tickwise_error_status(const tickwise_error* error) TICKWISE_NOEXCEPT;   // Such as "INVALID_ARGUMENT".
const char* tickwise_error_code(const tickwise_error* error) TICKWISE_NOEXCEPT;     // Such as "queue_full", or empty.
const char* tickwise_error_field(const tickwise_error* error) TICKWISE_NOEXCEPT;    // Such as "top_p", or empty.
// Like each function that frees or closes, it accepts NULL.
void tickwise_error_free(tickwise_error* error) TICKWISE_NOEXCEPT;

// A loaded model. Any thread may use it, until one closes it.
typedef struct tickwise_engine tickwise_engine;

// Called while a file downloads. `total` is 0 when it is not known. Anything but 0 gives up, with "CANCELLED".
typedef int (*tickwise_progress)(void* context, const char* file, uint64_t done, uint64_t total);

// `model` is a GGUF file, a Hugging Face folder, or owner/repo[:quant]. `options` and `progress` may be NULL.
// `progress` is not called after this returns.
tickwise_error* tickwise_open(const char* model, const char* options, tickwise_progress progress, void* context,
                              tickwise_engine** engine) TICKWISE_NOEXCEPT;
// Requests in flight end with "UNAVAILABLE". Their generations can still be read, and must be freed.
void tickwise_close(tickwise_engine* engine) TICKWISE_NOEXCEPT;

// Each gives a JSON object, which the caller frees with tickwise_json_free. None waits for a step.
tickwise_error* tickwise_stats(const tickwise_engine* engine, char** json) TICKWISE_NOEXCEPT;
tickwise_error* tickwise_backend(const tickwise_engine* engine, char** json) TICKWISE_NOEXCEPT;
tickwise_error* tickwise_model(const tickwise_engine* engine, char** json) TICKWISE_NOEXCEPT;
void tickwise_json_free(char* json) TICKWISE_NOEXCEPT;

// A submitted request. One thread at a time reads it. While its events pile up unread, it is paused.
typedef struct tickwise_generation tickwise_generation;

// `request` is the body of /v1/completions, /v1/chat/completions, /v1/embeddings or /v1/rerank.
// Each checks and tokenises it on the calling thread, and returns once it is queued.
tickwise_error* tickwise_generate(tickwise_engine* engine, const char* request,
                                  tickwise_generation** generation) TICKWISE_NOEXCEPT;
tickwise_error* tickwise_chat(tickwise_engine* engine, const char* request,
                              tickwise_generation** generation) TICKWISE_NOEXCEPT;
tickwise_error* tickwise_embed(tickwise_engine* engine, const char* request,
                               tickwise_generation** generation) TICKWISE_NOEXCEPT;
tickwise_error* tickwise_rerank(tickwise_engine* engine, const char* request,
                                tickwise_generation** generation) TICKWISE_NOEXCEPT;

// It and all that it returns belong to its generation, until that is read again or freed.
typedef struct tickwise_event tickwise_event;

// Waits for the next event. After the one of type "final", it gives NULL.
tickwise_error* tickwise_next(tickwise_generation* generation, const tickwise_event** event) TICKWISE_NOEXCEPT;
// The same, but it gives NULL rather than wait.
tickwise_error* tickwise_poll(tickwise_generation* generation, const tickwise_event** event) TICKWISE_NOEXCEPT;
// `notify` is called when tickwise_poll may have something new, on the engine's thread: it must only wake the reader.
// It is called at once if events already wait, and never after the generation is freed. NULL removes it.
tickwise_error* tickwise_on_ready(tickwise_generation* generation, void (*notify)(void* context),
                                  void* context) TICKWISE_NOEXCEPT;
// From any thread. Work stops within one step, and the "final" event still arrives.
void tickwise_cancel(tickwise_generation* generation) TICKWISE_NOEXCEPT;
// Cancels a request that has not ended.
void tickwise_generation_free(tickwise_generation* generation) TICKWISE_NOEXCEPT;

// "delta", "echo", "embeddings", "ranking" or "final".
const char* tickwise_event_type(const tickwise_event* event) TICKWISE_NOEXCEPT;
// All of the event but its vectors.
const char* tickwise_event_json(const tickwise_event* event) TICKWISE_NOEXCEPT;
// The text of a "delta", or else empty. It ends with a zero byte and may hold others. `size` may be NULL.
const char* tickwise_event_text(const tickwise_event* event, size_t* size) TICKWISE_NOEXCEPT;
// One input's vector in "embeddings", or NULL where there is none. `size` gets the number of values.
const float* tickwise_event_vector(const tickwise_event* event, size_t input, size_t* size) TICKWISE_NOEXCEPT;
// Why a "final" event's request was cancelled or failed, or else NULL. The event keeps it.
const tickwise_error* tickwise_event_error(const tickwise_event* event) TICKWISE_NOEXCEPT;

// Gets one line, on any of Tickwise's threads, one call at a time. It must be quick, and must not call Tickwise.
typedef void (*tickwise_log_sink)(void* context, const char* level, const char* message);

// For the whole process. `lowest` is "info", "warning" or "error". Without a sink, lines go to standard error.
tickwise_error* tickwise_set_log(const char* lowest, tickwise_log_sink sink, void* context) TICKWISE_NOEXCEPT;

#ifdef __cplusplus
}
#endif
#undef TICKWISE_NOEXCEPT

#endif
