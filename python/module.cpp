// ingot._core: the C++ API as it is, for the typed classes in ingot/ to wrap. Options arrive as JSON.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/options.hpp"
#include "ingot/ingot.hpp"
#include "waiting.hpp"

namespace ingot::python {
namespace {

using Environment = std::map<std::string, nb::bytes>;
using Tokens = std::vector<Token>;
using Released = nb::call_guard<WithoutGil>;

void raise_errors(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a file's name, which need not be UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    const nb::object type = nb::module_::import_("ingot._types").attr("Error");
    PyErr_SetObject(type.ptr(), type(message, nb::cast(error.code()).attr("name")).ptr());
  }
}

void bind_enums(nb::module_& core) {
  nb::enum_<ErrorCode>(core, "ErrorCode")
      .value("invalid_argument", ErrorCode::invalid_argument)
      .value("context_length_exceeded", ErrorCode::context_length_exceeded)
      .value("not_found", ErrorCode::not_found)
      .value("bad_checkpoint", ErrorCode::bad_checkpoint)
      .value("unsupported", ErrorCode::unsupported)
      .value("out_of_memory", ErrorCode::out_of_memory)
      .value("io", ErrorCode::io)
      .value("network", ErrorCode::network)
      .value("device", ErrorCode::device)
      .value("overloaded", ErrorCode::overloaded)
      .value("cancelled", ErrorCode::cancelled);
  nb::enum_<Progress::Stage>(core, "Stage")
      .value("download", Progress::Stage::download)
      .value("load", Progress::Stage::load)
      .value("quantize", Progress::Stage::quantize)
      .value("prefill", Progress::Stage::prefill);
  nb::enum_<FinishReason>(core, "FinishReason")
      .value("stop", FinishReason::stop)
      .value("length", FinishReason::length)
      .value("cancelled", FinishReason::cancelled)
      .value("tool_calls", FinishReason::tool_calls);
  nb::enum_<Event::Kind>(core, "Kind")
      .value("progress", Event::Kind::progress)
      .value("prompt", Event::Kind::prompt)
      .value("text", Event::Kind::text)
      .value("finish", Event::Kind::finish)
      .value("reasoning", Event::Kind::reasoning)
      .value("tool_call", Event::Kind::tool_call);
}

void bind_results(nb::module_& core) {
  nb::class_<Candidate>(core, "Candidate")
      .def_ro("token", &Candidate::token)
      .def_ro("logprob", &Candidate::logprob);
  nb::class_<ScoredToken>(core, "ScoredToken")
      .def_ro("token", &ScoredToken::token)
      .def_ro("logprob", &ScoredToken::logprob)
      .def_ro("top", &ScoredToken::top);
  nb::class_<ToolCall>(core, "ToolCall")
      .def_ro("id", &ToolCall::id)
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments);
  nb::class_<Usage>(core, "Usage")
      .def_ro("prompt_tokens", &Usage::prompt_tokens)
      .def_ro("cached_tokens", &Usage::cached_tokens)
      .def_ro("generated_tokens", &Usage::generated_tokens)
      .def_ro("reasoning_tokens", &Usage::reasoning_tokens);
  nb::class_<Event>(core, "Event")
      .def_ro("kind", &Event::kind)
      .def_ro("text", &Event::text)
      .def_ro("tokens", &Event::tokens)
      .def_ro("call", &Event::call)
      .def_ro("call_index", &Event::call_index);
  nb::class_<Reply>(core, "Reply")
      .def_ro("text", &Reply::text)
      .def_ro("reasoning", &Reply::reasoning)
      .def_ro("tool_calls", &Reply::tool_calls)
      .def_ro("tokens", &Reply::tokens)
      .def_ro("prompt", &Reply::prompt)
      .def_ro("finish_reason", &Reply::finish_reason)
      .def_ro("usage", &Reply::usage)
      .def_ro("looped", &Reply::looped);
  nb::class_<Prediction>(core, "Prediction")
      .def_ro("next", &Prediction::next)
      .def_prop_ro("logits", [](const Prediction& prediction) {
        return nb::bytes(prediction.logits.data(), prediction.logits.size() * sizeof(float));
      });
  nb::class_<Reader>(core, "Reader")
      .def("next", &Reader::next)
      .def("cancel", &Reader::cancel)
      .def("reply", &Reader::reply, nb::rv_policy::copy);
}

void bind_session(nb::module_& core) {
  const auto prefill = [](Session& session, const Tokens& tokens, std::string_view json) {
    const StepOptions options = bindings::parse_step_options(json);
    return monitored(nb::none(),
                     [&](const Monitor& monitor) { return session.prefill(tokens, options, monitor); });
  };
  const auto decode = [](Session& session, Token token, std::string_view json) {
    return session.decode(token, bindings::parse_step_options(json));
  };
  nb::class_<Session>(core, "Session")
      .def("prefill", prefill)
      .def("decode", decode, Released())
      .def("fork", &Session::fork, Released())
      .def("tokens",
           [](const Session& session) { return Tokens(session.tokens().begin(), session.tokens().end()); });
}

template <class Input>
std::unique_ptr<Reader> generate(const Model& model, const Input& prompt, std::string_view json) {
  const GenerateOptions options = bindings::parse_generate_options(json);
  return std::make_unique<Reader>(model.generate(prompt, options), options.cancel);
}

std::vector<std::vector<float>> embed(const Model& model, const std::vector<std::string>& texts,
                                      std::string_view json) {
  EmbedOptions options = bindings::parse_embed_options(json);
  return monitored(nb::none(), [&](const Monitor& monitor) {
    options.cancel = monitor.cancel;
    return model.embed(texts, options).get().vectors;
  });
}

std::vector<float> rerank(const Model& model, std::string_view query,
                          const std::vector<std::string>& documents, std::string_view json) {
  RerankOptions options = bindings::parse_rerank_options(json);
  return monitored(nb::none(), [&](const Monitor& monitor) {
    options.cancel = monitor.cancel;
    return model.rerank(query, documents, options).get().scores;
  });
}

void bind_model(nb::module_& core) {
  const auto encode = [](const Model& model, std::string_view text, bool add_special) {
    return model.tokenizer().encode(text, add_special);
  };
  const auto decode = [](const Model& model, const Tokens& tokens, bool skip_special) {
    return model.tokenizer().decode(tokens, skip_special);
  };
  const auto encode_chat = [](const Model& model, const Chat& chat, std::string_view json) {
    bindings::parse_generate_options(json);  // They do not change the prompt, but a misspelt one might have.
    return model.encode(chat);
  };
  nb::class_<Chat>(core, "Chat").def_static("from_json", &Chat::from_json, Released());
  nb::class_<Model>(core, "Model")
      .def("generate", &generate<Chat>, Released())
      .def("generate", &generate<std::string_view>, Released())
      .def("generate", &generate<Tokens>, Released())
      .def("embed", &embed)
      .def("rerank", &rerank)
      .def("open_session", &Model::open_session)
      .def("encode_chat", encode_chat, Released())
      .def("encode", encode, Released())
      .def("decode", decode, Released())
      .def("context_tokens", &Model::context_tokens);
}

Model load(const std::filesystem::path& name, std::string_view json, const Environment& environment,
           nb::handle report) {
  const bindings::ModelOptions options = bindings::parse_model_options(json);
  const HubOptions hub = HubOptions::from_environment([&](const char* variable) {
    const auto found = environment.find(variable);
    return found == environment.end() ? nullptr : found->second.c_str();
  });
  return monitored(report, [&](const Monitor& monitor) {
    const Engine engine(options.engine);  // First, so that a missing device is reported before a download.
    return engine.open(name.string(), hub, options.load, monitor);
  });
}

}  // namespace
}  // namespace ingot::python

NB_MODULE(_core, core) {  // NOLINT(readability-identifier-naming, performance-unnecessary-value-param)
  using namespace ingot::python;
  nb::set_leak_warnings(false);  // A daemon thread may rightly hold a model as Python exits.
  nb::register_exception_translator(raise_errors);
  bind_enums(core);
  bind_results(core);
  bind_session(core);
  bind_model(core);
  core.def("load", &load, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  core.def("version", &ingot::version);
}
