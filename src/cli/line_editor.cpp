#include "cli/line_editor.hpp"

#include <histedit.h>
#include <langinfo.h>
#include <termios.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <new>

#include "cli/console.hpp"
#include "cli/interrupt.hpp"

namespace ingot::cli {
namespace {

constexpr int history_lines = 1000;

/// libedit drops what the locale cannot spell, and containers often have no locale set.
void use_utf8() {
  for (const char* name : {"", "C.UTF-8", "en_US.UTF-8"}) {
    if (std::setlocale(LC_CTYPE, name) != nullptr && std::string_view(nl_langinfo(CODESET)) == "UTF-8")
      return;
  }
}

/// What libedit's callbacks can reach.
struct Reading {
  std::string prompt;
  bool discarded = false;
};

Reading& reading_of(EditLine* editor) {
  void* reading = nullptr;
  el_get(editor, EL_CLIENTDATA, &reading);
  return *static_cast<Reading*>(reading);
}

char* prompt_of(EditLine* editor) {
  return reading_of(editor).prompt.data();
}

unsigned char discard_line(EditLine* editor, int /*key*/) {
  reading_of(editor).discarded = true;
  return CC_EOF;
}

/// Enters raw mode before the prompt shows, and makes Ctrl-C a key: as a signal, it would be missed if it
/// came between two reads. libedit restores the terminal at the end of the line.
void take_keys(EditLine* editor) {
  if (isatty(STDERR_FILENO) == 0) return;  // Then libedit leaves the editing to the terminal.
  el_set(editor, EL_PREP_TERM, 1);
  termios modes{};
  if (tcgetattr(STDIN_FILENO, &modes) != 0 || (modes.c_lflag & ICANON) != 0) return;
  modes.c_cc[VINTR] = _POSIX_VDISABLE;
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

}  // namespace

struct LineEditor::State {
  std::unique_ptr<History, void (*)(History*)> past{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor{el_init("ingot", stdin, stderr, stderr), el_end};
  Reading reading;
};

LineEditor::LineEditor() {
  use_utf8();
  state_ = std::make_unique<State>();
  EditLine* editor = state_->editor.get();
  if (editor == nullptr || !state_->past) throw std::bad_alloc();
  HistEvent event{};
  history(state_->past.get(), &event, H_SETSIZE, history_lines);
  el_set(editor, EL_HIST, history, state_->past.get());
  el_set(editor, EL_CLIENTDATA, &state_->reading);
  el_set(editor, EL_PROMPT, prompt_of);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);  // Pasted code keeps its tabs.
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_set(editor, EL_ADDFN, "discard-line", "Discard the line", discard_line);
  el_set(editor, EL_BIND, "^C", "discard-line", nullptr);
  el_set(editor, EL_SIGNAL, 1);
  el_source(editor, nullptr);
}

LineEditor::~LineEditor() = default;

LineEditor::Outcome LineEditor::read(const std::string& prompt, std::string& line) {
  const Interrupt interrupt;
  state_->reading = {prompt};
  take_keys(state_->editor.get());
  int count = 0;
  const char* text = el_gets(state_->editor.get(), &count);
  if (text == nullptr || interrupt.token().cancelled()) {
    write_diagnostic("\n");
    if (state_->reading.discarded || Interrupt::caught() == SIGINT) return Outcome::discarded;
    interrupt.check();
    return Outcome::end;
  }
  line = text;
  while (line.ends_with('\n') || line.ends_with('\r')) line.pop_back();
  HistEvent event{};
  if (!line.empty()) history(state_->past.get(), &event, H_ENTER, line.c_str());
  return Outcome::line;
}

}  // namespace ingot::cli
