#include <new>

#include "base/fail.hpp"
#include "bindings/options.hpp"
#include "ingot/ingot.h"

// NOLINTBEGIN(readability-identifier-naming)
struct ingot_error {
  int code;
  std::string message;
};

struct ingot_model {
  ingot::Model model;
  std::string notices;
};

struct ingot_chat {
  ingot::Chat chat;
};

struct ingot_generation {
  ingot::CancelToken cancel;
  ingot::Generation generation;
  ingot::Reply reply;  // as far as it has been read
  ingot::Event latest;
  ingot_event view{};  // of `latest`
  bool lost_event = false;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using namespace ingot;

/// For when not even an error can be allocated. The message is short enough to need no allocation itself.
ingot_error no_memory{INGOT_ERROR_OUT_OF_MEMORY, "out of memory"};

int code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return INGOT_ERROR_INVALID_ARGUMENT;
    case ErrorCode::context_length_exceeded:
      return INGOT_ERROR_CONTEXT_LENGTH_EXCEEDED;
    case ErrorCode::not_found:
      return INGOT_ERROR_NOT_FOUND;
    case ErrorCode::bad_checkpoint:
      return INGOT_ERROR_BAD_CHECKPOINT;
    case ErrorCode::unsupported:
      return INGOT_ERROR_UNSUPPORTED;
    case ErrorCode::out_of_memory:
      return INGOT_ERROR_OUT_OF_MEMORY;
    case ErrorCode::io:
    case ErrorCode::network:
      return INGOT_ERROR_IO;
    case ErrorCode::device:
      return INGOT_ERROR_DEVICE;
    case ErrorCode::overloaded:
      return INGOT_ERROR_OVERLOADED;
    case ErrorCode::cancelled:
      return INGOT_ERROR_CANCELLED;
  }
  return INGOT_ERROR_INTERNAL;
}

int code_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::stop:
      break;
    case FinishReason::length:
      return INGOT_FINISH_LENGTH;
    case FinishReason::cancelled:
      return INGOT_FINISH_CANCELLED;
    case FinishReason::tool_calls:
      return INGOT_FINISH_TOOL_CALLS;
  }
  return INGOT_FINISH_STOP;
}

ingot_error* make_error(int code, const char* message) noexcept {
  try {
    return new ingot_error{code, message};
  } catch (const std::bad_alloc&) {
    return &no_memory;
  }
}

template <class Action>
ingot_error* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Error& error) {
    return make_error(code_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return &no_memory;
  } catch (const std::exception& error) {
    return make_error(INGOT_ERROR_INTERNAL, error.what());
  } catch (...) {
    return make_error(INGOT_ERROR_INTERNAL, "an unknown exception was thrown");
  }
}

template <class Value>
Value* given(Value* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is NULL", name);
  return pointer;
}

/// Leaves what `make` returns in `*result`, or NULL if it fails.
template <class Value, class Make>
ingot_error* produce(Value** result, const Make& make) noexcept {
  return guarded([&] {
    *given(result, "the pointer for the result") = nullptr;
    *result = make();
  });
}

const char* or_defaults(const char* options) {
  return options == nullptr || *options == 0 ? "{}" : options;
}

template <class Input>
ingot_generation* start(const ingot_model* model, const Input& prompt, const char* json) {
  const GenerateOptions options = bindings::parse_generate_options(or_defaults(json));
  if (options.logprobs || options.prompt_logprobs)
    fail(ErrorCode::unsupported, "the C API does not report logprobs");
  return new ingot_generation{options.cancel, given(model, "model")->model.generate(prompt, options)};
}

struct OwnedMatrix : ingot_matrix {
  OwnedMatrix(std::vector<float> all, size_t count) : ingot_matrix{}, storage(std::move(all)) {
    values = storage.data();
    rows = count;
    columns = count == 0 ? 0 : storage.size() / count;
  }

  std::vector<float> storage;
};

std::vector<std::string> copy_texts(const char* const* texts, size_t count) {
  std::vector<std::string> copies;
  for (size_t i = 0; i < count; ++i)
    copies.emplace_back(given(given(texts, "the list of texts")[i], "a text"));
  return copies;
}

/// Nothing for an event that C is not told of. `reply` already holds the event.
std::optional<ingot_event> view_of(const Event& event, const Reply& reply) {
  ingot_event view{
      .text = event.text.c_str(), .text_size = event.text.size(), .call_id = "", .call_name = ""};
  switch (event.kind) {
    case Event::Kind::progress:
    case Event::Kind::prompt:
      return std::nullopt;
    case Event::Kind::text:
    case Event::Kind::reasoning:
      if (event.text.empty()) return std::nullopt;
      view.kind = event.kind == Event::Kind::text ? INGOT_EVENT_TEXT : INGOT_EVENT_REASONING;
      break;
    case Event::Kind::tool_call:
      view.kind = INGOT_EVENT_TOOL_CALL;
      view.text = event.call.arguments.c_str();
      view.text_size = event.call.arguments.size();
      view.call_index = event.call_index;
      view.call_id = reply.tool_calls.at(event.call_index).id.c_str();
      view.call_name = reply.tool_calls.at(event.call_index).name.c_str();
      break;
    case Event::Kind::finish:
      view.kind = INGOT_EVENT_FINISH;
      view.finish_reason = code_of(event.finish_reason);
      view.prompt_tokens = event.usage.prompt_tokens;
      view.cached_tokens = event.usage.cached_tokens;
      view.generated_tokens = event.usage.generated_tokens;
      view.reasoning_tokens = event.usage.reasoning_tokens;
      view.looped = event.looped ? 1 : 0;
      break;
  }
  return view;
}

const ingot_event* advance(ingot_generation& reader) {
  if (reader.lost_event) throw std::bad_alloc();  // To go on would leave a gap in the reply.
  while (std::optional<Event> event = reader.generation.next()) {
    reader.latest = std::move(*event);
    try {
      reader.reply.add(reader.latest);
    } catch (const std::bad_alloc&) {
      reader.lost_event = true;
      reader.cancel.cancel();
      throw;
    }
    if (const std::optional<ingot_event> view = view_of(reader.latest, reader.reply)) {
      reader.view = *view;
      return &reader.view;
    }
  }
  return nullptr;
}

}  // namespace

const char* ingot_version() {
  static const std::string text = version();
  return text.c_str();
}

int ingot_error_code(const ingot_error* error) {
  return error == nullptr ? INGOT_OK : error->code;
}

const char* ingot_error_message(const ingot_error* error) {
  return error == nullptr ? "" : error->message.c_str();
}

void ingot_error_free(ingot_error* error) {
  if (error != &no_memory) delete error;
}

ingot_error* ingot_model_load(const char* folder, const char* options, ingot_progress progress, void* data,
                              ingot_model** model) {
  return produce(model, [&] {
    const bindings::ModelOptions parsed = bindings::parse_model_options(or_defaults(options));
    Monitor monitor;
    monitor.on_progress = [&](const Progress& now) {
      if (progress != nullptr && progress(now.done, now.total, data) != 0)
        fail(ErrorCode::cancelled, "cancelled");
    };
    std::string notices;
    monitor.on_notice = [&](std::string_view line) { notices.append(line).append("\n"); };
    Model loaded = Engine(parsed.engine).load(given(folder, "folder"), parsed.load, monitor);
    return new ingot_model{std::move(loaded), std::move(notices)};
  });
}

const char* ingot_model_notices(const ingot_model* model) {
  return model == nullptr ? "" : model->notices.c_str();
}

void ingot_model_free(ingot_model* model) {
  delete model;
}

ingot_error* ingot_generation_next(ingot_generation* generation, const ingot_event** event) {
  return produce(event, [&] { return advance(*given(generation, "generation")); });
}

void ingot_generation_cancel(const ingot_generation* generation) {
  if (generation != nullptr) generation->cancel.cancel();
}

void ingot_generation_free(ingot_generation* generation) {
  delete generation;
}

ingot_error* ingot_chat_new(const char* request, ingot_chat** chat) {
  return produce(chat,
                 [&] { return new ingot_chat{request == nullptr ? Chat() : Chat::from_json(request)}; });
}

ingot_error* ingot_chat_add(ingot_chat* chat, const char* role, const char* text, const ingot_image* images,
                            size_t image_count) {
  return guarded([&] {
    std::vector<Image> copies;
    for (size_t i = 0; i < image_count; ++i) {
      const ingot_image& image = given(images, "images")[i];
      copies.push_back(
          Image::from_bytes({static_cast<const char*>(given(image.bytes, "an image")), image.size}));
    }
    given(chat, "chat")->chat.add(given(role, "role"), given(text, "text"), copies);
  });
}

ingot_error* ingot_chat_add_reply(ingot_chat* chat, const ingot_generation* generation) {
  return guarded([&] { given(chat, "chat")->chat.add(given(generation, "generation")->reply); });
}

ingot_error* ingot_chat_add_tool(ingot_chat* chat, const char* name, const char* description,
                                 const char* parameters, int strict) {
  return guarded([&] {
    const Tool tool{given(name, "name"), given(description, "description"), given(parameters, "parameters"),
                    strict != 0};
    given(chat, "chat")->chat.add_tool(tool);
  });
}

ingot_error* ingot_chat_add_tool_result(ingot_chat* chat, const char* call_id, const char* text) {
  return guarded(
      [&] { given(chat, "chat")->chat.add_tool_result(given(call_id, "call_id"), given(text, "text")); });
}

ingot_error* ingot_chat_set_reasoning_effort(ingot_chat* chat, const char* effort) {
  return guarded([&] { given(chat, "chat")->chat.set_reasoning_effort(given(effort, "effort")); });
}

void ingot_chat_free(ingot_chat* chat) {
  delete chat;
}

ingot_error* ingot_generate(const ingot_model* model, const ingot_chat* chat, const char* options,
                            ingot_generation** generation) {
  return produce(generation, [&] { return start(model, given(chat, "chat")->chat, options); });
}

ingot_error* ingot_complete(const ingot_model* model, const char* text, const char* options,
                            ingot_generation** generation) {
  return produce(generation, [&] { return start(model, std::string_view(given(text, "text")), options); });
}

ingot_error* ingot_embed(const ingot_model* model, const char* const* texts, size_t count,
                         const char* options, const ingot_matrix** vectors) {
  return produce(vectors, [&] {
    const EmbedOptions parsed = bindings::parse_embed_options(or_defaults(options));
    const Embeddings result = given(model, "model")->model.embed(copy_texts(texts, count), parsed).get();
    std::vector<float> all;
    for (const std::vector<float>& vector : result.vectors)
      all.insert(all.end(), vector.begin(), vector.end());
    return new OwnedMatrix(std::move(all), count);
  });
}

ingot_error* ingot_rerank(const ingot_model* model, const char* query, const char* const* documents,
                          size_t count, const char* options, const ingot_matrix** scores) {
  return produce(scores, [&] {
    const RerankOptions parsed = bindings::parse_rerank_options(or_defaults(options));
    const Model& reranker = given(model, "model")->model;
    return new OwnedMatrix(
        reranker.rerank(given(query, "query"), copy_texts(documents, count), parsed).get().scores, count);
  });
}

void ingot_matrix_free(const ingot_matrix* matrix) {
  delete static_cast<const OwnedMatrix*>(matrix);
}
