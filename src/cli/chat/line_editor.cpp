#include "cli/chat/line_editor.hpp"

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdio>
#include <initializer_list>
#include <map>
#include <new>
#include <utility>

#include "base/fail.hpp"
#include "cli/chat/keyboard.hpp"
#include "cli/console.hpp"
#include "cli/terminal/draft.hpp"
#include "cli/terminal_mode.hpp"

namespace ingot::cli {
namespace {

/// libedit takes letters that the locale lacks for commands, and containers often have no locale set.
void use_utf8() {
  for (const char* name : {"", "C.UTF-8", "en_US.UTF-8"}) {
    if (std::setlocale(LC_CTYPE, name) != nullptr && std::string_view(nl_langinfo(CODESET)) == "UTF-8")
      return;
  }
}

size_t start_of_line(std::wstring_view text, size_t at) {
  return text.substr(0, at).rfind(L'\n') + 1;
}

size_t end_of_line(std::wstring_view text, size_t at) {
  return std::min(text.find(L'\n', at), text.size());
}

}  // namespace

class LineEditor::State {
 public:
  explicit State(std::vector<std::string> commands) : commands_(std::move(commands)) {
    if (!can_draw_progress()) return;  // Then the terminal edits each line.
    use_utf8();
    editor_.reset(el_init("ingot", stdin, stderr, stderr));
    if (!editor_ || !nowhere_) throw std::bad_alloc();
    mode_.emplace(TerminalMode::Use::chat);
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_SETFP, 1, nowhere_.get());
    el_wset(
        editor, EL_GETCFN, +[](EditLine* self, wchar_t* key) { return of(self).next_key(*key); });
    // These are the modes that libedit leaves after a message, when a paste may be arriving.
    el_set(editor, EL_SETTY, "-x", "-icanon", "-echo", "-icrnl", nullptr);
    el_set(editor, EL_EDITOR, "emacs");
    bind("ed-delete-prev-word", {"^W"});
    bind("ed-delete-next-char", {"\\e[3~"});
    bind("ed-prev-word", {"\\e[1;5D", "\\e[1;3D"});
    bind("em-next-word", {"\\e[1;5C", "\\e[1;3C"});
    el_source(editor, nullptr);
    const char* keymap = nullptr;
    is_vi_ = el_get(editor, EL_EDITOR, &keymap) == 0 && std::string_view(keymap) == "vi";
    if (is_vi_) bind("vi-command-mode", {"^^"});
    // After ~/.editrc, whose choice of Emacs or vi resets all keys.
    bind<&State::enter>("enter", {"^M", "^J"});
    bind<&State::new_line>("new-line", {"\\e^M", "\\e^J", "\\e[13;2u", "\\e[27;2;13~"});
    bind<&State::paste>("paste", {"\\e[200~"});
    bind<&State::discard>("discard", {"^C"});
    bind<&State::suspend>("suspend", {"^Z"});
    bind<&State::clear_screen>("clear", {"^L"});
    bind<&State::complete>("complete", {"^I"});
    bind<&State::up>("up", {"^P", "\\e[A", "\\eOA"}, "k");
    bind<&State::down>("down", {"^N", "\\e[B", "\\eOB"}, "j");
    bind<&State::older>("older", {"\\e[5~"});
    bind<&State::newer>("newer", {"\\e[6~"});
    bind<&State::search>("search", {"^R"});
    bind<&State::home>("home", {"\\e[H", "\\eOH", "\\e[1~"});
    bind<&State::end>("end", {"\\e[F", "\\eOF", "\\e[4~"});
  }

  void remember(const std::string& text) {
    std::wstring entry = to_wide(text);
    if (history_.empty() || history_.back() != entry) history_.push_back(std::move(entry));
  }

  Outcome read(const std::string& prompt, std::string& text) {
    const Interrupt interrupt;
    interrupt_ = &interrupt;
    prompt_ = prompt;
    outcome_ = Outcome::end;
    text = editor_ ? edit() : read_lines();
    interrupt_ = nullptr;
    if (Interrupt::caught() == SIGINT) return Outcome::discarded;
    interrupt.check();
    return outcome_;
  }

 private:
  /// One of libedit's `CC_` codes.
  using Result = unsigned char;

  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  void bind(const char* name, std::initializer_list<const char*> keys) {
    for (const char* key : keys) el_set(editor_.get(), EL_BIND, key, name, nullptr);
  }

  /// `vi_key` is for vi's command mode, which also gets `keys`.
  template <Result (State::*Action)()>
  void bind(const char* name, std::initializer_list<const char*> keys, const char* vi_key = nullptr) {
    el_set(
        editor_.get(), EL_ADDFN, name, name, +[](EditLine* self, int) { return (of(self).*Action)(); });
    bind(name, keys);
    if (!is_vi_) return;
    for (const char* key : keys) el_set(editor_.get(), EL_BIND, "-a", key, name, nullptr);
    if (vi_key != nullptr) el_set(editor_.get(), EL_BIND, "-a", vi_key, name, nullptr);
  }

  std::string read_lines() {
    std::string message;
    write_diagnostic(prompt_);
    while (const std::optional<std::string> line = keyboard_.read_line(*interrupt_)) {
      message += *line;
      if (!line->ends_with('\\')) {
        outcome_ = Outcome::entered;
        return message;
      }
      message.back() = '\n';
      write_diagnostic(". ");
    }
    write_diagnostic("\n");
    return message;
  }

  std::string edit() {
    recalled_ = history_.size();
    edits_.clear();
    pasted_.clear();
    is_first_key_ = true;
    el_set(editor_.get(), EL_PREP_TERM, 1);
    TerminalMode::take_control_keys(true);
    int count = 0;
    el_wgets(editor_.get(), &count);
    TerminalMode::take_control_keys(false);
    leave_rows();
    return to_utf8(text());
  }

  // The text.

  std::wstring_view text() const {
    const LineInfoW* line = el_wline(editor_.get());
    return {line->buffer, line->lastchar};
  }

  size_t cursor() const { return el_wline(editor_.get())->cursor - text().data(); }

  /// macOS's libedit lacks `el_cursor`. Like every other, it hands out its own record of the line.
  Result move_to(size_t at) {
    const_cast<LineInfoW*>(el_wline(editor_.get()))->cursor = text().data() + at;
    return CC_NORM;
  }

  Result insert(const std::wstring& more) {
    el_winsertstr(editor_.get(), more.c_str());
    return CC_NORM;
  }

  Result replace_text(const std::wstring& other) {
    move_to(text().size());
    el_deletestr(editor_.get(), static_cast<int>(text().size()));
    return insert(other);
  }

  // The screen.

  Frame lay_out(const Screen& screen) const {
    return lay_out_draft(prompt_, to_utf8(text().substr(0, cursor())), to_utf8(text().substr(cursor())),
                         screen);
  }

  void draw(Frame frame, const Screen& screen) {
    if (std::exchange(resumptions_, TerminalMode::resumptions()) != resumptions_) rows_ = {};
    write_diagnostic(rows_.draw(std::move(frame), screen));
  }

  /// Shows all of the text, and goes below it.
  void leave_rows() {
    const Screen screen = screen_of(STDERR_FILENO);
    draw({.settled = lay_out(screen).live}, screen);
    rows_ = {};
  }

  /// Returns 1, or 0 at the end of input. It draws only when no key is waiting.
  int next_key(wchar_t& key) {
    Screen drawn{.columns = 0};
    for (int wait = 0; is_first_key_ || !keyboard_.wait(wait); wait = signal_check_milliseconds) {
      if (interrupt_->token().cancelled()) return 0;
      const Screen screen = screen_of(STDERR_FILENO);
      if (screen.columns != drawn.columns || resumptions_ != TerminalMode::resumptions())
        draw(lay_out(screen), screen);
      drawn = screen;
      if (std::exchange(is_first_key_, false)) TerminalMode::mark_pastes();
    }
    const std::optional<wchar_t> character = keyboard_.read_character(*interrupt_);
    key = character.value_or(0);
    // libedit cannot bind both a key and sequences that begin with it, so vi's escape becomes Ctrl-^.
    if (is_vi_ && key == L'\x1B' && !keyboard_.continues_sequence(*interrupt_)) key = L'\x1E';
    return character ? 1 : 0;
  }

  // The keys.

  Result enter() {
    // A backslash that was pasted is part of the text.
    const bool at_end = cursor() == text().size();
    if (at_end && text().ends_with(L'\\') && (pasted_.empty() || !text().ends_with(pasted_))) {
      el_deletestr(editor_.get(), 1);
      return new_line();
    }
    replace_text(std::wstring(text().substr(0, text().find_last_not_of(L'\n') + 1)));
    outcome_ = Outcome::entered;
    return CC_EOF;
  }

  Result new_line() { return insert(L"\n"); }

  Result paste() {
    if (const std::optional<std::string> pasted = keyboard_.read_paste(*interrupt_))
      return insert(pasted_ = to_wide(*pasted));
    leave_rows();
    print_error(fmt::format("the paste has more than {}; pipe so long a text into `ingot run`",
                            format_bytes(Keyboard::longest_paste)));
    return CC_NORM;
  }

  Result discard() {
    outcome_ = Outcome::discarded;
    return CC_EOF;
  }

  Result suspend() {
    leave_rows();
    kill(0, SIGTSTP);
    return CC_NORM;
  }

  Result clear_screen() {
    write_diagnostic("\x1B[H\x1B[2J");
    rows_ = {};
    return CC_NORM;
  }

  /// Completes a command or the file after it, and elsewhere is a tab.
  Result complete() {
    const std::string typed = to_utf8(text());
    if (!typed.starts_with('/') || typed.find('\n') != std::string::npos) return insert(L"\t");
    if (typed.find(' ') != std::string::npos) {
      _el_fn_complete(editor_.get(), '\t');
      return CC_NORM;
    }
    std::optional<std::string> common;
    for (const std::string& command : commands_) {
      if (!command.starts_with(typed)) continue;
      if (!common) common = command + " ";
      while (!(command + " ").starts_with(*common)) common->pop_back();
    }
    return replace_text(to_wide(common.value_or(typed)));
  }

  Result home() { return move_to(start_of_line(text(), cursor())); }
  Result end() { return move_to(end_of_line(text(), cursor())); }

  /// To the same column of the line that holds this position.
  Result move_to_line(size_t at) {
    const size_t column = cursor() - start_of_line(text(), cursor());
    return move_to(std::min(start_of_line(text(), at) + column, end_of_line(text(), at)));
  }

  Result up() {
    const size_t start = start_of_line(text(), cursor());
    return start > 0 ? move_to_line(start - 1) : older();
  }

  Result down() {
    const size_t stop = end_of_line(text(), cursor());
    return stop < text().size() ? move_to_line(stop + 1) : newer();
  }

  /// libedit's own history would cut the text that it leaves to 1,024 characters.
  Result recall(size_t index) {
    edits_[std::exchange(recalled_, index)] = text();
    return replace_text(edits_.contains(index) ? edits_[index] : history_[index]);
  }

  Result older() { return recalled_ > 0 ? recall(recalled_ - 1) : CC_NORM; }
  Result newer() { return recalled_ < history_.size() ? recall(recalled_ + 1) : CC_NORM; }

  /// Recalls the next older entry that holds what was typed.
  Result search() {
    const std::wstring wanted(recalled_ == history_.size() ? text() : edits_[history_.size()]);
    for (size_t index = recalled_; index-- > 0;) {
      if (history_[index].find(wanted) != std::wstring::npos) return recall(index);
    }
    return CC_NORM;
  }

  std::vector<std::string> commands_;
  std::vector<std::wstring> history_;
  Keyboard keyboard_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> nowhere_{std::fopen("/dev/null", "w"), std::fclose};
  std::optional<TerminalMode> mode_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};  // Null if nothing can be drawn.
  bool is_vi_ = false;
  int resumptions_ = TerminalMode::resumptions();

  // Of the message that is being read.
  const Interrupt* interrupt_ = nullptr;
  std::string prompt_;
  Outcome outcome_ = Outcome::end;
  LiveRows rows_;
  bool is_first_key_ = false;
  std::wstring pasted_;
  size_t recalled_ = 0;                   // An index of `history_`, or its size for the new message.
  std::map<size_t, std::wstring> edits_;  // What each was when the arrow keys left it.
};

LineEditor::LineEditor(const std::vector<std::string>& history, std::vector<std::string> commands)
    : state_(std::make_unique<State>(std::move(commands))) {
  for (const std::string& entry : history) remember(entry);
}

LineEditor::~LineEditor() = default;

LineEditor::Outcome LineEditor::read(const std::string& prompt, std::string& text) {
  return state_->read(prompt, text);
}

void LineEditor::remember(const std::string& text) {
  state_->remember(text);
}

}  // namespace ingot::cli
