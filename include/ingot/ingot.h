/* The C API, for C and for other languages' foreign function interfaces.
 *
 * Texts are UTF-8. A function that can fail returns an error, which the caller frees, or NULL on success.
 * Options are the text of a JSON object, or NULL for the defaults. The `_free` functions accept NULL. */
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Such as "0.1.0". */
const char* ingot_version(void);

/* Errors */

typedef struct ingot_error ingot_error;

/** Later releases may add codes. */
enum {
  INGOT_OK = 0,
  INGOT_ERROR_INTERNAL = 1,                /**< A bug in ingot. */
  INGOT_ERROR_INVALID_ARGUMENT = 2,        /**< The request or an option is wrong. */
  INGOT_ERROR_CONTEXT_LENGTH_EXCEEDED = 3, /**< The prompt does not fit the context. */
  INGOT_ERROR_NOT_FOUND = 4,               /**< No such file or folder. */
  INGOT_ERROR_BAD_CHECKPOINT = 5,          /**< A model's file is truncated, malformed or inconsistent. */
  INGOT_ERROR_UNSUPPORTED = 6,             /**< Valid, but not implemented by this build or device. */
  INGOT_ERROR_OUT_OF_MEMORY = 7,           /**< The model or the request does not fit. */
  INGOT_ERROR_IO = 8,                      /**< Reading a file failed. */
  INGOT_ERROR_DEVICE = 9,                  /**< The device failed. */
  INGOT_ERROR_OVERLOADED = 10,             /**< The request queue is full. */
  INGOT_ERROR_CANCELLED = 11
};

/** `INGOT_OK` for NULL. */
int ingot_error_code(const ingot_error* error);
/** Written for the end user, and valid until the error is freed. Empty for NULL. */
const char* ingot_error_message(const ingot_error* error);
void ingot_error_free(ingot_error* error);

/* Models */

/** Any thread may use a model, and concurrent requests are batched. */
typedef struct ingot_model ingot_model;

/** Told, on the calling thread, how many bytes have been loaded. A result other than 0 cancels. */
typedef int (*ingot_progress)(int64_t done, int64_t total, void* data);

/** Loads the checkpoint in a folder. `progress` may be NULL. */
ingot_error* ingot_model_load(const char* folder, const char* options, ingot_progress progress, void* data,
                              ingot_model** model);
/** What the user should know of the load, such as a slower device or a shorter context than they would
 * expect. Each notice is a line. Empty if there are none, and valid until the model is freed. */
const char* ingot_model_notices(const ingot_model* model);
/** The model stays loaded until its last generation is freed too. */
void ingot_model_free(ingot_model* model);

/* Generations */

/** A reply that is being generated in the background. One thread at a time reads it. */
typedef struct ingot_generation ingot_generation;

/** Later releases may add kinds: skip those that you do not know. */
enum {
  INGOT_EVENT_TEXT = 1,      /**< `text`: more of the answer. */
  INGOT_EVENT_REASONING = 2, /**< `text`: more of the reasoning. */
  INGOT_EVENT_TOOL_CALL = 3, /**< `call_*`, and `text`: more of that call's arguments, or nothing yet. */
  INGOT_EVENT_FINISH = 4     /**< `finish_reason` and the counts. Always the last event. */
};

/** Later releases may add reasons. */
enum {
  INGOT_FINISH_STOP = 1,
  INGOT_FINISH_LENGTH = 2,
  INGOT_FINISH_CANCELLED = 3,
  INGOT_FINISH_TOOL_CALLS = 4
};

/** Only the library makes these, so later releases may add fields at the end. No pointer is NULL. */
typedef struct ingot_event {
  int kind;
  const char* text; /**< Whole characters, followed by a zero byte. */
  size_t text_size;
  int call_index; /**< Counts from 0 in each reply. */
  const char* call_id;
  const char* call_name;
  int finish_reason;
  int prompt_tokens;
  int cached_tokens; /**< Of `prompt_tokens`. */
  int generated_tokens;
  int reasoning_tokens; /**< Of `generated_tokens`. */
  int looped; /**< With `INGOT_FINISH_LENGTH`: 1 if the reply had no limit, and kept repeating itself. */
} ingot_event;

/** Waits for the next event, which is valid until the next call. It is NULL after `INGOT_EVENT_FINISH`. An
 * error ends the reply, and later calls fail too. */
ingot_error* ingot_generation_next(ingot_generation* generation, const ingot_event** event);
/** Ends the reply within a step, with `INGOT_FINISH_CANCELLED`. Safe on any thread and in signal handlers. */
void ingot_generation_cancel(const ingot_generation* generation);
/** Also stops the work. */
void ingot_generation_free(ingot_generation* generation);

/* Chats */

/** A conversation and its tools. */
typedef struct ingot_chat ingot_chat;

/** The contents of a JPEG, PNG, WebP, GIF, BMP or TIFF file. */
typedef struct ingot_image {
  const void* bytes;
  size_t size;
} ingot_image;

/** `request` is the body of an OpenAI chat request, of which `messages`, `tools`, `reasoning_effort`,
 * `chat_template_kwargs`, `add_generation_prompt` and `continue_final_message` are read; or NULL for an empty
 * chat. */
ingot_error* ingot_chat_new(const char* request, ingot_chat** chat);
/** Appends a message. `role` is usually "system", "user" or "assistant". The images are copied. */
ingot_error* ingot_chat_add(ingot_chat* chat, const char* role, const char* text, const ingot_image* images,
                            size_t image_count);
/** Appends as much of a reply as has been read, with its reasoning and tool calls. */
ingot_error* ingot_chat_add_reply(ingot_chat* chat, const ingot_generation* generation);
/** Offers a tool. `parameters` is a JSON Schema, which the arguments are made to follow if `strict`. */
ingot_error* ingot_chat_add_tool(ingot_chat* chat, const char* name, const char* description,
                                 const char* parameters, int strict);
/** Appends what a tool answered to the call with this id. */
ingot_error* ingot_chat_add_tool_result(ingot_chat* chat, const char* call_id, const char* text);
/** "none" turns thinking off. "on", "minimal", "low", "medium", "high", "xhigh" and "max" turn it on. */
ingot_error* ingot_chat_set_reasoning_effort(ingot_chat* chat, const char* effort);
void ingot_chat_free(ingot_chat* chat);

/* Requests */

/** Starts the assistant's reply. The chat may be changed or freed at once. */
ingot_error* ingot_generate(const ingot_model* model, const ingot_chat* chat, const char* options,
                            ingot_generation** generation);
/** Starts to continue a text, without the chat template. */
ingot_error* ingot_complete(const ingot_model* model, const char* text, const char* options,
                            ingot_generation** generation);

/* Embeddings and reranking */

/** Only the library makes these, so later releases may add fields at the end. */
typedef struct ingot_matrix {
  const float* values; /**< Row after row. */
  size_t rows;
  size_t columns;
} ingot_matrix;

/** Waits for a row for each text, which is its vector. */
ingot_error* ingot_embed(const ingot_model* model, const char* const* texts, size_t count,
                         const char* options, const ingot_matrix** vectors);
/** Waits for a row for each document, whose one value says how well it answers the query. */
ingot_error* ingot_rerank(const ingot_model* model, const char* query, const char* const* documents,
                          size_t count, const char* options, const ingot_matrix** scores);
void ingot_matrix_free(const ingot_matrix* matrix);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
