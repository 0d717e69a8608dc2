#include "text/chat/fit.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "text/chat/adapt.hpp"
#include "text/chat/plain_schema.hpp"
#include "text/chat/written_tools.hpp"

namespace ingot {
namespace {

using jinja::List;
using jinja::Text;
using jinja::Value;

bool is_result(const Value& message) {
  return role_of(message) == "tool";
}

bool is_users(const Value& message) {
  return role_of(message) == "user";
}

bool is_answer(const Value& message) {
  return role_of(message) == "assistant" && calls_of(message).empty();
}

std::string_view id_of(const Value& item, std::string_view key) {
  const Value& id = item.dict().get(key);
  return id.is_text() ? id.text().view() : std::string_view();
}

Value with_contents(const Value& message, const std::vector<Value>& contents, std::string_view separator) {
  return with_member(message, "content", join_contents(contents, separator));
}

/// Most templates write no ids, so the model pairs results with calls by their order. Each result moves to
/// its call, though never past an answer, and a call that is passed over gets a result that says so.
Messages order_results(const Messages& messages) {
  struct Turn {
    Value message;
    std::map<size_t, Value> results;  // By the position of their call.
    std::deque<Value> others;         // Results that name no call, or one that has its result.
  };
  std::vector<Turn> turns;
  std::map<std::string_view, std::pair<size_t, size_t>> places;  // From an id to its turn and position.
  for (const Value& message : messages) {
    if (is_result(message) && !turns.empty()) {
      const auto found = places.find(id_of(message, "tool_call_id"));
      if (found == places.end()) {
        turns.back().others.push_back(message);
      } else {
        turns[found->second.first].results.emplace(found->second.second, message);
        places.erase(found);  // Some clients give every call the same id.
      }
      continue;
    }
    if (is_answer(message)) places.clear();
    const std::vector<Value>& calls = calls_of(message);
    for (size_t i = calls.size(); i-- > 0;) places[id_of(calls[i], "id")] = {turns.size(), i};
    turns.push_back({message, {}, {}});
  }
  Messages ordered;
  for (auto& [message, results, others] : turns) {
    ordered.push_back(message);
    const std::vector<Value>& calls = calls_of(message);
    for (size_t position = 0; !results.empty(); ++position) {
      const std::string_view others_id = others.empty() ? "" : id_of(others.front(), "tool_call_id");
      if (const auto own = results.extract(position)) {
        ordered.push_back(own.mapped());
      } else if (!others.empty() && (others_id.empty() || others_id == id_of(calls[position], "id"))) {
        ordered.push_back(others.front());
        others.pop_front();
      } else {
        ordered.push_back(with_member(make_message("tool", Text("[No result.]")), "tool_call_id",
                                      calls[position].dict().get("id")));
      }
    }
    ordered.insert(ordered.end(), others.begin(), others.end());
  }
  return ordered;
}

/// Gives the text beside calls a message of its own, where the template would drop it.
Messages separate_text(const Messages& messages, const TurnForms& forms) {
  const auto past_end = std::find_if(messages.rbegin(), messages.rend(), is_answer).base();
  Messages result;
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    const bool is_shown = message < past_end ? forms.text_with_past_calls : forms.text_with_calls;
    const Value& content = content_of(*message);
    const bool is_blank =
        content.is_text() && content.text().view().find_first_not_of(" \n") == std::string::npos;
    if (is_shown || is_blank || calls_of(*message).empty()) {
      result.push_back(*message);
    } else {
      result.insert(result.end(),
                    {make_message("assistant", content), with_member(*message, "content", Text())});
    }
  }
  return result;
}

/// Gives each call a message of its own, followed by its result.
Messages separate_calls(const Messages& messages) {
  Messages result;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    const std::vector<Value>& calls = calls_of(message);
    if (calls.size() < 2) {
      result.push_back(message);
      continue;
    }
    std::multimap<std::string_view, Value> results;
    for (; next != messages.end() && is_result(*next); ++next)
      results.emplace(id_of(*next, "tool_call_id"), *next);
    for (const Value& call : calls) {
      const Value host = &call == calls.data() ? message : make_message("assistant", Text());
      result.push_back(with_member(host, "tool_calls", List(std::vector{call})));
      const std::string_view id = id_of(call, "id");
      const auto found = results.lower_bound(id);
      if (found != results.end() && found->first == id) result.push_back(results.extract(found).mapped());
    }
    for (const auto& unmatched : results) result.push_back(unmatched.second);
  }
  return result;
}

/// gpt-oss's template refuses text beside reasoning in a message with calls. Gemma 4's puts such text after
/// the results and closes the turn, which leaves the model nothing to continue.
void move_text_to_reasoning(Messages& messages, const ChatDialect& dialect) {
  const char* field = dialect.reasoning_field.c_str();
  const auto last = std::find_if_not(messages.rbegin(), messages.rend(), is_result);
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    const Value& reasoning = message->dict().get(field);
    const bool clashes = dialect.syntax.calls == CallSyntax::harmony
                             ? reasoning.is_text()
                             : dialect.syntax.calls == CallSyntax::gemma4 && message == last;
    if (!clashes || calls_of(*message).empty() || has_image(content_of(*message))) continue;
    const Value joined =
        join_contents({reasoning.is_text() ? reasoning : Value(), content_of(*message)}, kParagraph);
    *message = with_member(with_member(*message, field, joined), "content", Text());
  }
}

Value merge_messages(const Value& first, const Value& second, const ChatDialect& dialect) {
  Value merged = with_contents(second, {content_of(first), content_of(second)}, kParagraph);
  const char* field = dialect.reasoning_field.c_str();
  const Value& earlier = first.dict().get(field);
  const Value& later = second.dict().get(field);
  if (!earlier.is_text()) return merged;
  return with_member(merged, field, join_contents({earlier, later.is_text() ? later : Value()}, kParagraph));
}

bool may_follow(const Value& last, const Value& next, const TurnForms& forms) {
  if (is_users(next) && (is_result(last) || !calls_of(last).empty())) return forms.user_after_result;
  if (is_answer(last) && !calls_of(next).empty()) return forms.calls_after_answer;
  const bool repeats = (is_users(last) && is_users(next)) || (is_answer(last) && is_answer(next));
  return !repeats || forms.repeated_roles;
}

/// Where the template refuses one message after another, merges the two if they have one speaker, and
/// otherwise puts a turn between them that says as little as it can. Some templates refuse an empty one.
Messages join_turns(const Messages& messages, bool has_tools, const ChatDialect& dialect) {
  const TurnForms& forms = dialect.turns;
  const Value users_bridge = make_message("user", Text("..."));
  const bool lacks_user = !forms.no_user && std::ranges::none_of(messages, is_users);
  const bool takes_greeting = !lacks_user && (has_tools ? forms.greeting_with_tools : forms.greeting);
  Messages result;
  Value last;  // Instructions aside.
  for (const Value& message : messages) {
    if (is_answer(message) && !content_of(message).truthy() && !forms.empty_answer) continue;
    if (is_instruction(message)) {
      result.push_back(message);
      continue;
    }
    const bool opens = last.is_undefined();
    if (opens ? role_of(message) == "assistant" && !takes_greeting : !may_follow(last, message, forms)) {
      const bool may_merge = !opens && role_of(result.back()) == role_of(message) &&
                             (calls_of(message).empty() || forms.text_with_past_calls);
      if (may_merge) {
        last = result.back() = merge_messages(last, message, dialect);
        continue;
      }
      result.push_back(is_users(message) ? make_message("assistant", Text("OK.")) : users_bridge);
    }
    last = result.emplace_back(message);
  }
  if (last.is_undefined() && (lacks_user || result.empty())) result.push_back(users_bridge);
  return result;
}

Value fit_tool(Value tool, const ChatDialect& dialect) {
  if (!dialect.schemas.whole) tool = with_plain_schema(tool, dialect.schemas);
  if (!dialect.needs_description || function_of(tool).get("description").is_text()) return tool;
  return with_member(tool, "function", with_member(tool.dict().get("function"), "description", Text()));
}

/// Mistral's template writes the system message into the user's, but only if that is the last of all.
void keep_system_message(Messages& messages) {
  const auto user = std::find_if(messages.rbegin(), messages.rend(), is_users);
  if (role_of(messages[0]) != "system" || user == messages.rend() || user == messages.rbegin()) return;
  *user = with_contents(*user, {content_of(messages[0]), content_of(*user)}, kParagraph);
  messages.erase(messages.begin());
}

}  // namespace

void fit_chat(Messages& messages, std::vector<Value>& tools, const ChatDialect& dialect) {
  messages = order_results(messages);
  if (!dialect.shows_calls) {
    for (Value& message : messages) write_calls(message, dialect.syntax);
  }
  if (dialect.shows_results) {
    messages = separate_text(messages, dialect.turns);
    if (!dialect.reasoning_field.empty()) move_text_to_reasoning(messages, dialect);
    if (!dialect.parallel_calls) messages = separate_calls(messages);
    messages = place_result_images(messages, dialect);
  } else {
    messages = write_results(messages);
  }
  if (dialect.shows_tools) {
    for (Value& tool : tools) tool = fit_tool(tool, dialect);
  } else if (!tools.empty() && dialect.syntax.calls == CallSyntax::phi4) {
    attach_tools(messages, std::exchange(tools, {}));
  } else if (!tools.empty()) {
    describe_tools(messages, std::exchange(tools, {}), dialect.syntax.calls);
    if (!dialect.system_role) messages = place_instructions(messages, dialect);
  }
  messages = join_turns(messages, !tools.empty(), dialect);
  if (!dialect.system_in_tool_loop) keep_system_message(messages);
}

}  // namespace ingot
