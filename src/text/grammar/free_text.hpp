#pragma once

#include <vector>

#include "text/grammar/grammar.hpp"

namespace ingot::grammar {

/// Any bytes up to the first of some markers: its token, or its spelling if it has none.
struct FreeText {
  struct Exit {
    Marker marker;
    Node next = kDead;      // if it is dead, the marker is forbidden
    bool at_start = false;  // it counts only before all other text but white space
  };

  std::vector<Exit> exits;
  std::vector<Edge> anywhere;  // further edges, from every place in the text
};

Node add_free_text(Grammar& grammar, const FreeText& text);

}  // namespace ingot::grammar
