#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "ingot/tool.hpp"
#include "text/reply/input.hpp"
#include "text/reply/output.hpp"
#include "text/reply/syntax.hpp"
#include "text/reply/types.hpp"

namespace ingot {

/// Where a call stands, and what is asked of it.
struct CallSite {
  /// How sure it must be that this is a call.
  enum class Proof {
    marker,       ///< A marker announced it. Any name will do: the client can tell the model of its mistake.
    offered,      ///< It must name an offered tool.
    offered_lax,  ///< Likewise, and not a strict one: no grammar has checked a call that stands here.
  };

  CallSyntax syntax = CallSyntax::none;
  std::span<const Tool> tools;
  std::map<const Tool*, ToolSchema>* schemas = nullptr;  ///< Of the tools called so far.
  ReplyOutput* output = nullptr;
  std::string_view closer;  ///< The marker after the call, which the reader leaves in the input.
  Proof proof = Proof::marker;
  bool after_marker = true;
};

/// Reads one call. It writes nothing until it has `begun`, and if it ends before that, the text was no call.
class CallReader {
 public:
  explicit CallReader(const CallSite& site) : site_(site) {}
  CallReader(const CallReader&) = delete;
  CallReader& operator=(const CallReader&) = delete;
  virtual ~CallReader() = default;

  /// Reads a little of an input that is ready.
  virtual void step(ReplyInput& input) = 0;
  /// Ends the call, and closes whatever the model left open.
  virtual void close() = 0;
  /// Ends a call that was cut short, and closes nothing.
  virtual void cut() = 0;

  bool begun() const { return begun_; }
  /// Whether the model itself closed the arguments.
  bool complete() const { return complete_; }
  bool ended() const { return ended_; }

 protected:
  const CallSite& site() const { return site_; }
  const ToolSchema& schema() const { return *schema_; }
  bool strict() const { return strict_; }
  const Tool* find_tool(std::string_view name) const;

  /// Announces the call, or ends it if the name will not do.
  bool begin(std::string_view name);
  void write(std::string_view json) const { site_.output->arguments(json); }
  /// Writes arguments that had to be read whole: an object, or one inside a string. Anything else is kept as
  /// text.
  void write_whole(std::string_view json);
  /// Keeps text that has no place in the call. It follows the call as part of the answer.
  void keep(std::string_view text) { kept_ += text; }
  void set_complete() { complete_ = true; }
  void end();

 private:
  CallSite site_;
  const ToolSchema* schema_ = nullptr;  // once it has begun
  std::string kept_;
  bool strict_ = false;
  bool begun_ = false;
  bool complete_ = false;
  bool ended_ = false;
};

/// For `{"name": "f", "arguments": {...}}`, at its first brace.
std::unique_ptr<CallReader> make_json_call_reader(const CallSite& site);
/// For `<function=f><parameter=p>...`, at its first tag.
std::unique_ptr<CallReader> make_xml_call_reader(const CallSite& site);
/// For `f<arg_key>p</arg_key><arg_value>...`, at its name.
std::unique_ptr<CallReader> make_glm_call_reader(const CallSite& site);
/// For `f(p=...)`, at its name.
std::unique_ptr<CallReader> make_python_call_reader(const CallSite& site);
/// For `call:f{...}`, `f[ARGS]{...}` and DeepSeek's calls. If the `name` is given, for the arguments alone.
std::unique_ptr<CallReader> make_named_call_reader(const CallSite& site, std::string_view name = {});

}  // namespace ingot
