#include "text/grammar/reply_rules.hpp"

#include <algorithm>

#include "text/grammar/free_text.hpp"
#include "text/grammar/value_rules.hpp"
#include "text/reply/call_markers.hpp"
#include "text/reply/types.hpp"

namespace ingot::grammar {
namespace {

using Exit = FreeText::Exit;

constexpr std::string_view kAnyObject = R"({"type": "object"})";

class ReplyWriter {
 public:
  ReplyWriter(Grammar& grammar, const ReplySyntax& syntax, std::span<const Tool> tools,
              const GenerateOptions& options, const FindToken& find_token)
      : grammar_(grammar),
        syntax_(syntax),
        options_(options),
        demands_(syntax, tools, options),
        find_token_(find_token),
        strings_(grammar),
        optional_work_(grammar.work()) {
    if (demands_.answer) answer_ = answer_rule();
    if (!demands_.binds_calls) return;
    for (const Tool& tool : tools) {
      if (!is_named() || tool.name == options.required_tool)
        callables_.emplace_back(tool.name, arguments(tool));
    }
  }

  Node write() { return syntax_.calls == CallSyntax::harmony ? harmony_reply() : reply(); }

 private:
  bool is_required() const { return options_.tool_choice == ToolChoice::required; }
  bool is_named() const { return is_required() && !options_.required_tool.empty(); }
  /// Whether nothing is left to enforce in a free answer.
  bool releases() const {
    return !demands_.bans_calls && !demands_.binds_calls && syntax_.calls != CallSyntax::harmony;
  }

  Node value(std::string_view what, std::string_view schema, Strictness strictness,
             const Notation& notation) {
    try {
      return value_rule(grammar_, strings_, schema, strictness, notation);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", what, error.what());
    }
  }

  Node answer_rule() {
    if ((options_.json_schema ? 1 : 0) + (options_.choice.empty() ? 0 : 1) + (options_.regex ? 1 : 0) > 1)
      fail(ErrorCode::invalid_argument,
           "only one of a JSON schema, a choice and a regex can hold the answer");
    if (options_.json_schema)
      return value("the schema", *options_.json_schema, Strictness::refuse, Notation());
    try {
      const Node first = grammar_.size();
      const Node rule = options_.regex
                            ? strings_.rule(compile_whole_pattern(*options_.regex, grammar_.work()), 0,
                                            kUnbounded, Escaping::none)
                            : grammar_.one_of(options_.choice, kReturn);
      grammar_.trim(first);
      if (!grammar_.is_live(rule)) fail(ErrorCode::invalid_argument, "no text can match it");
      return rule;
    } catch (const Error& error) {
      fail(error.code(), "the {}: {}", options_.regex ? "regex" : "choice", error.what());
    }
  }

  /// At the start of a reply. A space means nothing before JSON, but would be part of any other answer.
  Node leading_space(Node next) {
    return demands_.answer && !options_.json_schema ? next : grammar_.maybe(" ", next);
  }

  /// Likewise, before a marker. GLM-4.5 puts each on a new line.
  Node leading_line(Node next) {
    return syntax_.calls == CallSyntax::glm45 ? grammar_.text("\n", next) : kDead;
  }

  /// What stands between the tags of GLM's calls.
  std::string glm_break() const { return syntax_.calls == CallSyntax::glm45 ? "\n" : ""; }

  Notation arguments_notation() const {
    Notation notation;
    notation.only_objects = true;
    if (syntax_.calls == CallSyntax::qwen_xml) {
      notation.kind = Notation::Kind::xml;
    } else if (is_glm(syntax_.calls)) {
      const Marker line{glm_break()};
      notation.kind = Notation::Kind::xml;
      notation.element = {{marker(kGlmKey)},
                          {marker(kGlmKeyEnd), line, marker(kGlmValue)},
                          {marker(kGlmValueEnd), line},
                          kGlmValueEnd};
    } else if (syntax_.calls == CallSyntax::gemma4) {
      notation.kind = Notation::Kind::gemma;
      notation.quote = marker("<|\"|>");
    } else if (syntax_.calls == CallSyntax::lfm2) {
      notation.kind = Notation::Kind::python;
    }
    return notation;
  }

  Node arguments(const Tool& tool) {
    const Notation notation = arguments_notation();
    const std::string what = fmt::format("the parameters of the tool \"{}\"", tool.name);
    if (tool.strict) return value(what, tool.parameters, Strictness::refuse, notation);
    if (any_object_ == kDead) any_object_ = value(what, kAnyObject, Strictness::refuse, notation);
    if (!is_required()) return any_object_;
    Node rule = kDead;
    std::swap(grammar_.work(), optional_work_);
    try {
      rule = value_rule(grammar_, strings_, tool.parameters, Strictness::skip, notation);
    } catch (const Error&) {
      rule = any_object_;  // nothing was promised of this schema
    }
    std::swap(grammar_.work(), optional_work_);
    return rule;
  }

  Marker marker(std::string_view spelling) const { return {std::string(spelling), find_token_(spelling)}; }

  /// Fixed text, in which what stands in angle brackets may be a token.
  Node spell(std::string_view text, Node next) {
    const size_t open = text.find('<');
    const size_t close = text.find('>', open);
    if (close == std::string_view::npos) return grammar_.text(text, next);
    next = grammar_.marker(marker(text.substr(open, close + 1 - open)), spell(text.substr(close + 1), next));
    return grammar_.text(text.substr(0, open), next);
  }

  /// As much white space as templates put between the parts of a reply.
  Node gap(Node next) { return grammar_.one_of({"", " ", "\n", "\n\n"}, next); }

  /// Any one tool's call. `write` spells what leads up to its arguments.
  template <class Write>
  Node each_tool(Write write, Node next) {
    const Node any = grammar_.add();
    for (const auto& [name, rule] : callables_) grammar_.link(any, write(name, grammar_.call(rule, next)));
    return any;
  }

  /// What follows `{"name"` in a call that is JSON.
  Node json_call(std::string_view arguments_key, Node next) {
    const auto write = [&](std::string_view name, Node arguments) {
      const auto spaced = [&](const std::string& text, Node rest) {
        return grammar_.text(text, grammar_.maybe(" ", rest));
      };
      return spaced(":",
                    spaced(json_string(name) + ",", spaced(json_string(arguments_key) + ":", arguments)));
    };
    return each_tool(write, grammar_.text("}", next));
  }

  /// A model with no token for its marker was hardly trained to call. Once forced to, it goes on for ever.
  /// Nemotron was trained to spell its marker.
  bool repeats(std::string_view opener) const {
    const bool is_trained = syntax_.calls == CallSyntax::nemotron || find_token_(opener) >= 0;
    return options_.parallel_tool_calls && !is_named() && (!is_required() || is_trained);
  }

  /// Calls in brackets between the syntax's markers. `call` leads to `after`.
  Exit call_list(Node call, Node after) {
    const CallMarkers markers = markers_of(syntax_.calls);
    const Node end = markers.close.empty() ? kEnd : spell(markers.close, grammar_.maybe("\n", kEnd));
    grammar_.link(after, grammar_.text("]", end));
    if (repeats(markers.open)) grammar_.link(after, grammar_.text(",", grammar_.maybe(" ", call)));
    return {marker(markers.open), grammar_.maybe(" ", grammar_.text("[", call))};
  }

  Exit glm_calls(Node after) {
    const CallMarkers markers = markers_of(syntax_.calls);
    const auto write = [&](std::string_view name, Node arguments) {
      return grammar_.text(std::string(name) + glm_break(), arguments);
    };
    const Node call = each_tool(write, spell(markers.close, after));
    for (const std::string_view end : markers.turn_ends) grammar_.link(after, ending(end));
    if (repeats(markers.open)) grammar_.link(after, grammar_.text(glm_break(), spell(markers.open, call)));
    return {marker(markers.open), call};
  }

  Exit deepseek_calls(Node after) {
    const CallMarkers markers = markers_of(syntax_.calls);
    const bool is_fenced = syntax_.calls == CallSyntax::deepseek_v3;
    const auto write = [&](std::string_view name, Node arguments) {
      return spell(is_fenced ? fmt::format("function{}{}\n```json\n", kDeepSeekSeparator, name)
                             : fmt::format("{}{}", name, kDeepSeekSeparator),
                   arguments);
    };
    const Node close = grammar_.text(is_fenced ? "\n```" : "", spell(kDeepSeekCallEnd, after));
    const Node call = spell(kDeepSeekCall, each_tool(write, close));
    grammar_.link(after, spell(markers.close, kEnd));
    if (repeats(markers.open)) grammar_.link(after, grammar_.text(is_fenced ? "\n" : "", call));
    return {marker(markers.open), call};
  }

  /// The markers that open a call, each with all the rest of the reply: dead unless calls are bound.
  std::vector<Exit> call_openers() {
    const Node after = grammar_.add();  // one call
    switch (syntax_.calls) {
      case CallSyntax::hermes:
      case CallSyntax::qwen_xml: {
        const Node close = spell("\n</tool_call>", after);
        const auto write = [&](std::string_view name, Node arguments) {
          return grammar_.text(fmt::format("\n<function={}>\n", name), arguments);
        };
        const bool is_xml = syntax_.calls == CallSyntax::qwen_xml;
        const Node call = is_xml ? each_tool(write, grammar_.text("</function>", close))
                                 : grammar_.text("\n{\"name\"", json_call("arguments", close));
        // A line break must not commit a weak model to another call.
        grammar_.link(after, grammar_.maybe("\n", kEnd));
        if (repeats("<tool_call>")) grammar_.link(after, spell("\n<tool_call>", call));
        std::vector<Exit> openers{{marker("<tool_call>"), call}};
        if (is_xml) openers.push_back({Marker{"<function="}});
        return openers;
      }
      case CallSyntax::gemma4: {
        const auto write = [&](std::string_view name, Node arguments) {
          return grammar_.text(fmt::format("call:{}", name), arguments);
        };
        const Node call = each_tool(write, spell("<tool_call|>", after));
        grammar_.link(after,
                      grammar_.choice({ending("<|tool_response>"),
                                       repeats("<|tool_call>") ? spell("<|tool_call>", call) : kDead}));
        return {{marker("<|tool_call>"), call}};
      }
      case CallSyntax::glm45:
      case CallSyntax::glm47:
        return {glm_calls(after)};
      case CallSyntax::deepseek_v3:
      case CallSyntax::deepseek_v31:
        return {deepseek_calls(after)};
      case CallSyntax::mistral:
      case CallSyntax::nemotron:
      case CallSyntax::phi4:
        return {call_list(grammar_.text("{\"name\"", json_call("arguments", after)), after)};
      case CallSyntax::lfm2: {
        const auto write = [&](std::string_view name, Node arguments) {
          return grammar_.text(name, arguments);
        };
        return {call_list(each_tool(write, after), after)};
      }
      case CallSyntax::mistral_args: {
        const auto write = [&](std::string_view name, Node arguments) {
          return grammar_.text(name, grammar_.marker(marker("[ARGS]"), arguments));
        };
        const Node call = each_tool(write, after);
        grammar_.link(after, kEnd);
        if (repeats("[TOOL_CALLS]")) grammar_.link(after, grammar_.marker(marker("[TOOL_CALLS]"), call));
        return {{marker("[TOOL_CALLS]"), call}};
      }
      case CallSyntax::llama3: {
        const Node call = json_call("parameters", ending("<|eom_id|>"));
        return {{Marker{"{\"name\""}, call, /*at_start=*/true},
                {Marker{R"({"type": "function", "name")"}, call, /*at_start=*/true},
                {marker("<|python_tag|>"), grammar_.text("{\"name\"", call)}};
      }
      default:
        return {};
    }
  }

  /// The end of the reply, perhaps after a marker that the checkpoint does not list as an end token.
  Node ending(std::string_view spelling) {
    const Marker last = marker(spelling);
    return last.token < 0 ? kEnd : grammar_.choice({kEnd, grammar_.marker(last, kEnd)});
  }

  /// Up to the closing marker. The reply cannot end here, nor call a tool.
  Node reasoning(std::vector<Exit> forbidden, Node next) {
    for (Exit& exit : forbidden) exit.next = kDead;
    const Marker close = marker(syntax_.reasoning_close);
    forbidden.push_back({close, next});
    return add_free_text(grammar_,
                         {forbidden, {{.kind = Edge::Kind::cut, .to = grammar_.marker(close, next)}}});
  }

  Node free_answer(std::vector<Exit> exits) {
    FreeText text{std::move(exits), {{.to = kEnd}}};
    if (releases()) text.anywhere.push_back({.kind = Edge::Kind::release, .to = kEnd});
    return add_free_text(grammar_, text);
  }

  Node reply() {
    const bool has_tools = demands_.offers_calls || demands_.bans_calls;
    const std::vector<Exit> openers = has_tools ? call_openers() : std::vector<Exit>();
    std::vector<Exit> exits = releases() ? std::vector<Exit>() : openers;
    for (Exit& exit : exits) exit.next = demands_.bans_calls ? kDead : exit.next;
    const bool is_free = !demands_.answer && !is_required();
    const Node calls = grammar_.add();
    for (const Exit& opener : openers) grammar_.link(calls, grammar_.marker(opener.marker, opener.next));
    const Node bound =
        grammar_.choice({demands_.answer && !is_required() ? grammar_.call(answer_, kEnd) : kDead, calls});
    const auto answer = [&](Node spaced) { return is_free ? free_answer(exits) : spaced; };
    if (syntax_.start == ReplyStart::answer) return answer(leading_space(bound));
    if (syntax_.start == ReplyStart::after_reasoning) return answer(gap(bound));

    // An opening such as `<|channel>thought` is a marker and then text.
    const std::string_view open = syntax_.reasoning_open;
    const size_t split = std::min(open.find('>'), open.size() - 1) + 1;
    const Marker opener = marker(open.substr(0, split));
    const Node closed = grammar_.add();
    const Node thoughts = reasoning(openers, closed);
    const Node opened = spell(open.substr(split), thoughts);
    // The parser lets the reasoning open again until the answer has begun, and Gemma's at any time. No mask
    // forbids that in a released answer, so there it is followed, and draws on the same budget.
    const size_t close_exit = exits.size();
    exits.push_back({marker(syntax_.reasoning_close), releases() ? closed : kDead, /*at_start=*/true});
    exits.push_back({opener, releases() ? opened : kDead, /*at_start=*/split == open.size()});
    grammar_.link(closed, answer(gap(bound)));
    if (syntax_.start == ReplyStart::in_reasoning) return thoughts;
    exits[close_exit].next = closed;
    exits.back().next = opened;
    const Node thinks = grammar_.marker(opener, opened);
    return answer(grammar_.choice(
        {leading_space(grammar_.choice({bound, thinks})), leading_line(grammar_.choice({calls, thinks}))}));
  }

  /// One message of analysis at most, then the final one or a call. A call may have a preamble.
  Node harmony_reply() {
    std::vector<Exit> markers;
    for (const char* name : {"start", "end", "channel", "constrain", "message", "call", "return"}) {
      markers.push_back({marker(fmt::format("<|{}|>", name))});
    }
    const auto as_json = [&](Node next) {
      const Node message = spell("<|message|>", next);
      return grammar_.choice(
          {message, spell(" json", message), grammar_.maybe(" ", spell("<|constrain|>json", message))});
    };
    const auto write = [&](std::string_view name, Node arguments) {
      const std::string recipient = fmt::format(" to=functions.{}", name);
      const Node rest = as_json(arguments);
      return grammar_.choice({spell("<|channel|>commentary", grammar_.text(recipient, rest)),
                              grammar_.text(recipient, spell("<|channel|>commentary", rest))});
    };
    const Node call = each_tool(write, ending("<|call|>"));
    const Node last = grammar_.choice({call});
    std::vector<Exit> within = markers;
    std::erase_if(within, [](const Exit& exit) { return exit.marker.spelling == "<|end|>"; });
    if (demands_.answer && !is_required()) {
      const Node answer = grammar_.call(answer_, ending("<|return|>"));
      grammar_.link(last, spell("<|channel|>final",
                                options_.json_schema ? as_json(answer) : spell("<|message|>", answer)));
    } else if (!is_required()) {
      grammar_.link(last, spell("<|channel|>final<|message|>", free_answer(markers)));
      FreeText preamble{within};
      preamble.exits.push_back({marker("<|end|>"), spell("<|start|>assistant", call)});
      grammar_.link(last, spell("<|channel|>commentary<|message|>", add_free_text(grammar_, preamble)));
    }
    if (syntax_.start == ReplyStart::answer) return last;
    const Node thoughts = reasoning(within, spell("<|start|>assistant", last));
    if (syntax_.start == ReplyStart::in_reasoning) return thoughts;
    return grammar_.choice({last, spell(syntax_.reasoning_open, thoughts)});
  }

  Grammar& grammar_;
  const ReplySyntax& syntax_;
  const GenerateOptions& options_;
  Demands demands_;
  const FindToken& find_token_;
  StringRules strings_;
  Work optional_work_;  // for tools that are not strict: running out of it fails nothing
  Node answer_ = kDead;
  Node any_object_ = kDead;
  std::vector<std::pair<std::string_view, Node>> callables_;  // names, and rules for the arguments
};

}  // namespace

Demands::Demands(const ReplySyntax& syntax, std::span<const Tool> tools, const GenerateOptions& options)
    : answer(binds_answer(options)),
      budget(options.reasoning_budget &&
             (syntax.start == ReplyStart::before_reasoning || syntax.start == ReplyStart::in_reasoning)) {
  const bool can_call = !tools.empty() && syntax.calls != CallSyntax::none;
  const bool has_strict =
      std::any_of(tools.begin(), tools.end(), [](const Tool& tool) { return tool.strict; });
  bans_calls = can_call && options.tool_choice == ToolChoice::none;
  offers_calls = can_call && !bans_calls;
  // Harmony's channels are followed to the end if at all, so the calls in them must have a rule.
  binds_calls = offers_calls &&
                (options.tool_choice == ToolChoice::required || has_strict || !options.parallel_tool_calls ||
                 answer || (budget && syntax.calls == CallSyntax::harmony));
}

Node add_reply(Grammar& grammar, const ReplySyntax& syntax, std::span<const Tool> tools,
               const GenerateOptions& options, const FindToken& find_token) {
  ReplyWriter writer(grammar, syntax, tools, options, find_token);
  const Node first = grammar.size();
  const Node start = writer.write();
  grammar.trim(first);
  if (!grammar.is_live(start))
    fail(ErrorCode::invalid_argument, "a call is required, but no such tool can be called");
  return start;
}

}  // namespace ingot::grammar
