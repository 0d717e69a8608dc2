#include "text/tokenizer/post_processor.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "text/tokenizer/limits.hpp"

namespace ingot::tokenizing {
namespace {

Token checked_id(int64_t id, std::string_view name, int size) {
  if (id < 0 || id >= size)
    fail(ErrorCode::bad_checkpoint, "the post-processor gives '{}' an id that is not in the vocabulary",
         name);
  return static_cast<Token>(id);
}

Frame read_frame(const JsonField& pieces, const JsonField& special, int size) {
  Frame frame;
  size_t added = 0;
  for (const JsonField& piece : pieces.items()) {
    const bool is_text = piece.contains("Sequence");
    const JsonField entry = piece[is_text ? "Sequence" : "SpecialToken"];
    const std::string& name = entry["id"].string();
    if (is_text) {
      frame.tokens.push_back(name == "B" ? second_text : first_text);
    } else {
      if (!special || !special[name]) special.refuse(fmt::format("lacks '{}'", name));
      for (const int64_t id : special[name]["ids"].integers()) {
        frame.tokens.push_back(checked_id(id, name, size));
        if (++added <= max_template_tokens) continue;
        fail(ErrorCode::bad_checkpoint, "the post-processor passes the limit of {} tokens",
             max_template_tokens);
      }
    }
    frame.types.resize(frame.tokens.size(), entry.integer("type_id", 0, INT32_MAX).value_or(0));
  }
  return frame;
}

}  // namespace

PostProcessor read_post_processor(const JsonField& step, int size) {
  const std::string& type = step["type"].string();
  if (type == "TemplateProcessing") {
    step["single"].size();  // It must be there.
    PostProcessor frames{read_frame(step["single"], step["special_tokens"], size),
                         read_frame(step["pair"], step["special_tokens"], size)};
    const std::vector<Token>& single = frames.single.tokens;
    if (std::ranges::count(single, first_text) != 1 || std::ranges::count(single, second_text) != 0)
      fail(ErrorCode::unsupported, "the post-processor's template must hold the text once");
    return frames;
  }
  const auto id_of = [&](const char* name) {
    if (step[name].size() != 2) step[name].refuse("must be a token and its id");
    return checked_id(step[name].item(1).integer(INT32_MIN, INT32_MAX), name, size);
  };
  const Token start = id_of("cls");
  const Token end = id_of("sep");
  const Frame single{{start, first_text, end}, {0, 0, 0}};
  if (type == "BertProcessing")
    return {single, Frame{{start, first_text, end, second_text, end}, {0, 0, 0, 1, 1}}};
  return {single, Frame{{start, first_text, end, end, second_text, end}, {0, 0, 0, 0, 0, 0}}};
}

}  // namespace ingot::tokenizing
