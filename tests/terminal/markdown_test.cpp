#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "cli/terminal/markdown_stream.hpp"
#include "terminal/fake_terminal.hpp"

namespace ingot::cli {
namespace {

using testing::HasSubstr;

constexpr Screen tall{.columns = 40, .rows = 100'000, .styled = false};
constexpr Screen low{.columns = 40, .rows = 3, .styled = false};

struct Shown {
  std::string text;
  size_t most_live_rows = 0;
};

Shown stream(std::string_view source, const Screen& screen, size_t piece = SIZE_MAX) {
  Shown shown;
  const auto take = [&](const Frame& frame) {
    for (const Row& row : frame.settled) {
      EXPECT_LE(row.width, screen.columns);
      shown.text += row.bytes + (row.runs_on ? "" : "\n");
    }
    shown.most_live_rows = std::max(shown.most_live_rows, frame.live.size());
  };
  MarkdownStream markdown;
  while (!source.empty()) {
    size_t size = std::min(piece, source.size());
    while (size < source.size() && (source[size] & 0xC0) == 0x80) ++size;
    take(markdown.add(source.substr(0, size), screen));
    source.remove_prefix(size);
  }
  take(markdown.finish(screen));
  return shown;
}

std::string show(std::string_view source) {
  return stream(source, tall).text;
}

std::string repeat(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(TerminalMarkdown, StylesTakeThePlaceOfMarks) {
  EXPECT_EQ(stream("## A\n**b *c*** `d` ~~e~~ ~5", Screen()).text,
            "\x1B[0;1;35mA\x1B[0m\n"
            "\x1B[0;1mb \x1B[0;1;3mc\x1B[0m \x1B[0;36md\x1B[0m \x1B[0;9me\x1B[0m ~5\n");
  EXPECT_EQ(show("## A\n__b _c___ `d` ~~e~~"), "## A\n**b *c*** `d` ~~e~~\n");
}

TEST(TerminalMarkdown, ProseWrapsBetweenWordsInsideItsMargin) {
  EXPECT_EQ(show("9. one two three four five six seven eight nine\n10. b\n    - c\n\n> d\n>\n> e"),
            "9. one two three four five six seven\n   eight nine\n10. b\n    • c\n\n│ d\n│\n│ e\n");
  EXPECT_EQ(show(repeat("鉄", 20)), repeat("鉄", 19) + "\n鉄\n");
}

TEST(TerminalMarkdown, CodeKeepsItsLines) {
  const std::string line = "  " + repeat("a*b* ", 20);
  EXPECT_EQ(show("```c\n" + line + "\n\n\tx]: y\n```"),
            "── c " + repeat("─", 34) + "\n" + line + "\n\n    x]: y\n" + repeat("─", 39) + "\n");
}

TEST(TerminalMarkdown, TablesAlignAndShrink) {
  EXPECT_EQ(show("Intro\n\nText\n|a|n|\n|-|-:|\n|鉄鉄|1|\n|x|200|"),
            "Intro\n\nText\na    │   n\n─────┼────\n鉄鉄 │   1\nx    │ 200\n");
  EXPECT_THAT(show("|a|b|\n|-|-|\n|x<br>y|" + repeat("word ", 8) + "|"),
              HasSubstr("x │ word word word word word word word\ny │ word\n"));
  EXPECT_THAT(show("|a|b|c|d|e|\n|-|-|-|-|-|\n" + repeat("|0123456789", 5)),
              HasSubstr("d: 0123456789\ne: 01"));
}

TEST(TerminalMarkdown, NothingIsHidden) {
  EXPECT_EQ(show("[a](javascript:b()) ![c](//d)\n<http://e> <b>f</b>\n\n<!-- g -->\n\n[1]: http://h"),
            "a (javascript:b()) [image: c] (//d)\nhttp://e <b>f</b>\n\n<!-- g -->\n\n[1]: http://h\n");
}

TEST(TerminalMarkdown, NoControlCharacterGetsThrough) {
  for (const std::string control :
       {"\x1B", "\a", "\b", "\r", "\x7F", "\xC2\x9B", "&#27;", "&#x9b;", "&#13;"}) {
    for (const std::string_view form : {"a@b", "# a@b", "`a@b`", "```a@b\na@b", "    a@b", "[a](a@b)",
                                        "![a@b](a@b)", "<p a@b>", "|a@b|\n|-|"}) {
      std::string source;
      for (const char byte : form) source += byte == '@' ? control : std::string(1, byte);
      for (const size_t piece : {1, 100}) {
        const std::string text = stream(source, tall, piece).text;
        EXPECT_EQ(text.find_first_of("\x1B\a\b\r\x7F\x9B"), std::string::npos) << source;
      }
    }
  }
}

std::string random_blocks(std::mt19937& random, int depth) {
  const std::vector<std::string> leaves = {
      "Some **bold text that goes on for more than** one row.\n",
      "one\ntwo *three\nfour* five\n",
      "## Heading\n",
      "Title\n=====\n",
      "```py\nif a:\n\n    b = '- c'\n\n\n# d\n```\n",
      "````\n```\nx\n```\n````\n",
      "|a|b|\n|-|-|\n|1|2|\n|333|4|\n|5|66666|\n\n",
      "***\n",
      "\n1.\n   late\n\n   ```\n   a\n   b\n   ```\n",
      "<div>\nhtml\n</div>\n\n",
      "\n    indented\n\n    code\n    here\n",
  };
  const std::vector<std::pair<std::string, std::string>> margins = {
      {"- ", "  "}, {"7. ", "   "}, {"1) ", "   "}, {"> ", "> "}};
  std::string text;
  for (size_t count = 1 + random() % 4; count > 0; --count) {
    if (depth == 0 || random() % 2 == 0) {
      text += leaves[random() % leaves.size()];
    } else {
      const auto& [first, later] = margins[random() % margins.size()];
      text += "\n" + first;
      const std::string inner = random_blocks(random, depth - 1);
      for (size_t i = inner.find_first_not_of(" \n"); i < inner.size(); ++i)
        text += inner[i] + (inner[i] == '\n' && i + 1 < inner.size() ? later : "");
    }
    if (random() % 3 != 0) text += "\n";
  }
  return text;
}

TEST(TerminalMarkdown, StreamingChangesNothing) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::string source = random_blocks(random, 2);
    ASSERT_EQ(stream(source, low, 1 + seed % 13).text, show(source)) << source;
  }
}

TEST(TerminalMarkdown, TheScreenEndsWithEachRowOnce) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const std::string source =
        random_blocks(random, 1) + "\n```\n" + repeat("long ", 8 + seed % 30) + "\n```";
    const Screen screen{.columns = 40, .rows = static_cast<int>(2 + seed % 9), .styled = false};
    FakeTerminal streamed(screen);
    MarkdownStream markdown;
    LiveRows rows;
    for (const char byte : source) streamed.write(rows.draw(markdown.add({&byte, 1}, screen), screen));
    streamed.write(rows.draw(markdown.finish(screen), screen));
    FakeTerminal whole(screen);
    whole.write(show(source));
    ASSERT_EQ(streamed.text(), whole.text()) << source;
  }
}

TEST(TerminalMarkdown, ALongReplyIsSettledAsItComes) {
  constexpr int count = 3000;
  const std::vector<std::pair<std::string, std::string>> shapes = {
      {"", "some Z\n\n"}, {"", "- some Z\n"},  {"- a\n", "  1. some Z\n"}, {"> - ```\n", ">   some Z\n"},
      {"", "some *Z*\n"}, {"- ", "some Z "},   {"```\n", "some Z "},       {"|a|b|\n|-|-|\n", "|some|Z|\n"},
      {"", "éééééZ"},     {"", "> > > > > Z"}, {"", "[[[**Z*_`"}};
  for (const auto& [start, unit] : shapes) {
    const Shown shown = stream(start + repeat(unit, count), {.columns = 40, .styled = false}, 1500);
    EXPECT_EQ(std::ranges::count(shown.text, 'Z'), count) << unit;
    EXPECT_LE(shown.most_live_rows, MarkdownStream::longest_source / 8) << unit;
  }
  EXPECT_EQ(stream("```\n" + repeat("*a*\n", count), low, 50).text,
            repeat("─", 39) + "\n" + repeat("*a*\n", count) + repeat("─", 39) + "\n");
}

TEST(TerminalMarkdown, DeepNestingAndTinyScreensAreShown) {
  for (const int columns : {2, 3, 40}) {
    for (const std::string& source : {repeat("> ", 9000) + "Z", repeat("- ", 3000) + "Z",
                                      repeat("*a ", 2000) + "Z" + repeat(" b*", 2000)}) {
      EXPECT_THAT(stream(source, {.columns = columns, .rows = 1}, 3000).text, HasSubstr("Z"));
    }
  }
}

}  // namespace
}  // namespace ingot::cli
