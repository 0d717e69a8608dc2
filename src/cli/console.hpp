// The three standard streams.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/json_text.hpp"
#include "cli/terminal/text.hpp"

namespace ingot::cli {

/// Whoever read standard output has gone, as `head` does. That deserves no message.
struct OutputClosed : std::exception {};

/// Call first. Makes a write to a closed stream an error, not a signal or a write to some later file.
void prepare_streams();

bool input_is_terminal();
bool output_is_terminal();
/// Whether standard error is a terminal that can redraw a line.
bool can_draw_progress();
/// Likewise for standard output.
bool can_draw_output();
/// The present size of the terminal at this file descriptor. NO_COLOR turns its styles off.
Screen screen_of(int stream);
/// Whether the variable is there and not empty.
bool is_set_in_environment(const char* name);

/// Throws, naming `source`, unless `text` is UTF-8.
std::string checked_utf8(std::string text, std::string_view source);
/// All of standard input, byte for byte.
std::string read_input();
/// The same, less a byte order mark, as files are read.
std::string read_text_input();
/// Likewise for a file, or "-" for standard input. All of these throw unless the text is UTF-8.
std::string read_text(const std::string& file);
/// Also throws unless it is JSON, and says where.
std::string read_json_text(const std::string& file);
/// Whether standard input has data, or has ended, within this time.
bool wait_for_input(int milliseconds);

/// To any file descriptor. Leaves the cause in `errno` if it fails.
bool write_all(int stream, std::string_view text);
/// Writes to standard output at once, or throws.
void write_output(std::string_view text);
/// One line on standard output. Bytes that are not UTF-8, as in a path or part of a character, become U+FFFD.
void write_json(const Json& value);
void write_diagnostic(std::string_view text);
/// One line on standard error.
void print_note(std::string_view message);
void print_error(std::string_view message);

/// `printable`, and dim if standard error shows styles.
std::string dimmed(std::string_view text);

}  // namespace ingot::cli
