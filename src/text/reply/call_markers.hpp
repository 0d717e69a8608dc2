// The markers of each call syntax, for the parser, the grammar and the calls that ingot writes into a prompt.
#pragma once

#include <array>
#include <string_view>

#include "text/reply/syntax.hpp"

namespace ingot {

constexpr std::string_view kGlmKey = "<arg_key>";
constexpr std::string_view kGlmKeyEnd = "</arg_key>";
constexpr std::string_view kGlmValue = "<arg_value>";
constexpr std::string_view kGlmValueEnd = "</arg_value>";

constexpr std::string_view kDeepSeekCall = "<｜tool▁call▁begin｜>";
constexpr std::string_view kDeepSeekSeparator = "<｜tool▁sep｜>";
constexpr std::string_view kDeepSeekCallEnd = "<｜tool▁call▁end｜>";

/// Those that a syntax lacks are empty.
struct CallMarkers {
  std::string_view open;  ///< Of a block, which holds one call or a list of them.
  std::string_view close;
  std::array<std::string_view, 2> turn_ends{};  ///< They end the turn, even if they are not end tokens.
  std::array<std::string_view, 4> inner{};      ///< The others within a block that may be tokens.
};

CallMarkers markers_of(CallSyntax syntax);

}  // namespace ingot
