#pragma once

#include <cstdint>
#include <vector>

#include "cli/terminal/text.hpp"

namespace ingot::cli {

/// A table's cells by row and column, of which the first row is the header. `alignments` has 'c' or 'r' for a
/// column that is not aligned left.
std::vector<Glyphs> lay_out_table(const std::vector<std::vector<Glyphs>>& cells, const uint8_t* alignments,
                                  int width);
/// A dim horizontal line.
Glyphs make_rule(int width);

}  // namespace ingot::cli
