// Fails each allocation of the C API's calls in turn.
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "ingot/ingot.h"
#include "support/failing_new.hpp"

namespace ingot {
namespace {

constexpr const char* request = R"({"messages": [{"role": "system", "content": "Answer in a few words."}]})";
constexpr const char* options = R"({"temperature": 0, "max_tokens": 4, "logit_bias": {"7": -1},
    "stop": ["a string that is too long to be held inline"], "json_schema": {"type": "string"}})";

int consume(ingot_error* error) {
  const int code = ingot_error_code(error);
  ingot_error_free(error);
  return code;
}

/// `attempt` returns a code. Its allocations fail, ever later, until none is left to fail.
void sweep(bool lasting, const std::function<int()>& attempt) {
  int failures = 0;
  for (int allowed = 0;; ++allowed) {
    int code = INGOT_OK;
    {
      const FailingNew failing(allowed, lasting);
      code = attempt();
    }
    if (!FailingNew::failed()) {
      ASSERT_EQ(code, INGOT_OK);
      break;
    }
    if (code == INGOT_OK) continue;
    ASSERT_EQ(code, INGOT_ERROR_OUT_OF_MEMORY) << "after " << allowed;
    ++failures;
  }
  EXPECT_GT(failures, 0);
}

TEST(OutOfMemory, BuildingAChatGivesAnError) {
  const auto build = [] {
    ingot_chat* chat = nullptr;
    ingot_error* error = ingot_chat_new(request, &chat);
    if (error == nullptr) error = ingot_chat_add(chat, "user", "What is the weather like?", nullptr, 0);
    if (error == nullptr) error = ingot_chat_add_tool(chat, "sky", "Looks up", R"({"type": "object"})", 1);
    if (error == nullptr) error = ingot_chat_set_reasoning_effort(chat, "none");
    ingot_chat_free(chat);
    return consume(error);
  };
  for (const bool lasting : {false, true}) sweep(lasting, build);
}

TEST(OutOfMemory, AReplyIsWholeOrAnErrorAndTheModelGoesOn) {
  ingot_model* model = nullptr;
  ASSERT_EQ(consume(ingot_model_load("tests/fixtures/qwen3", R"({"device": "cpu", "threads": 1})", nullptr,
                                     nullptr, &model)),
            INGOT_OK);
  std::string text;
  text.reserve(1000);
  const auto reply = [&] {
    text.clear();
    ingot_generation* generation = nullptr;
    ingot_error* error = ingot_complete(model, "Name a metal.", options, &generation);
    const ingot_event* event = nullptr;
    while (error == nullptr && (error = ingot_generation_next(generation, &event)) == nullptr &&
           event != nullptr)
      text.append(event->text, event->text_size);
    if (error != nullptr && generation != nullptr) {
      EXPECT_NE(consume(ingot_generation_next(generation, &event)), INGOT_OK);
    }
    ingot_generation_free(generation);
    return consume(error);
  };
  ASSERT_EQ(reply(), INGOT_OK);
  const std::string whole = text;
  // A lasting failure may stop the model, which tests/faults covers.
  sweep(/*lasting=*/false, [&] {
    const int code = reply();
    EXPECT_TRUE(code == INGOT_OK ? text == whole : whole.starts_with(text));
    return code;
  });
  ingot_model_free(model);
}

}  // namespace
}  // namespace ingot
