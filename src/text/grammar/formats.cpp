#include "text/grammar/formats.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace ingot::grammar {
namespace {

using Patterns = std::map<std::string_view, std::string>;

void add_times(Patterns& patterns) {
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string leap_year = R"((\d\d)" + fourth + "|" + fourth + "00)";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  patterns["date"] = "(" + year + "-" + day + "|" + leap_year + "-02-29)";
  patterns["time"] = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  patterns["date-time"] = patterns["date"] + "T" + patterns["time"];
  const std::string n = R"(\d{1,6})";
  const std::string seconds = n + "S";
  const std::string minutes = n + "M(" + seconds + ")?";
  const std::string time = "T(" + n + "H(" + minutes + ")?|" + minutes + "|" + seconds + ")";
  const std::string months = n + "M(" + n + "D)?";
  const std::string date = "(" + n + "Y(" + months + ")?|" + months + "|" + n + "D)";
  patterns["duration"] = "P(" + date + "(" + time + ")?|" + time + "|" + n + "W)";
}

void add_addresses(Patterns& patterns) {
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  patterns["ipv4"] = octet + R"((\.)" + octet + "){3}";
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int min, int max) {
    return group + "(:" + group + "){" + std::to_string(min - 1) + "," + std::to_string(max - 1) + "}";
  };
  std::string ipv6 = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    ipv6 += "|" + (before > 0 ? groups(before, before) : "") + "::";
    if (before < 7) ipv6 += "(" + groups(1, 7 - before) + ")?";
  }
  patterns["ipv6"] = ipv6;
  patterns["ipvanyaddress"] = patterns["ipv4"] + "|" + ipv6;

  // A network has no bits set past its prefix.
  const auto numbers = [](int first, int last, int step) {
    std::string any = std::to_string(first);
    for (int number = first + step; number <= last; number += step) any += "|" + std::to_string(number);
    return "(" + any + ")";
  };
  std::string& network4 = patterns["ipv4network"] = R"(0\.0\.0\.0/0)";
  for (int bits = 1; bits <= 32; ++bits) {
    const int whole = (bits - 1) / 8;
    const int step = 1 << (8 * whole + 8 - bits);
    network4 += fmt::format(R"(|({}\.){{{}}}{}(\.0){{{}}}/{})", octet, whole,
                            step == 1 ? octet : numbers(0, 255, step), 3 - whole, bits);
  }
  std::string& network6 = patterns["ipv6network"] = "::/0|(" + ipv6 + ")/128";
  for (int count = 1; count <= 7; ++count)
    network6 += "|" + groups(count, count) + "::/" + numbers(16 * count, 127, 1);
  patterns["ipvanynetwork"] = network4 + "|" + network6;
  patterns["ipv4interface"] = patterns["ipv4"] + "/" + numbers(0, 32, 1);
  patterns["ipv6interface"] = "(" + ipv6 + ")/" + numbers(0, 128, 1);
  patterns["ipvanyinterface"] = patterns["ipv4interface"] + "|" + patterns["ipv6interface"];

  // Bounded so that a name cannot pass 253 characters, and so that a weak model gets to the end.
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?";
  const std::string domain = "(" + label + R"(\.){1,5}[a-zA-Z]{2,16})";
  patterns["hostname"] = patterns["idn-hostname"] = "(" + label + R"(\.){0,5})" + label;
  patterns["email"] = patterns["idn-email"] = R"([\w+'-]{1,24}(\.[\w+'-]{1,19}){0,2}@)" + domain;
  patterns["name-email"] = patterns["email"] + R"(|\w+( \w+){0,5} <)" + patterns["email"] + ">";
  const std::string letter = R"(([\w.~!$&'()*+,;=:@/-]|%[0-9a-fA-F]{2}))";
  const std::string rest = R"((\?()" + letter + R"(|\?)*)?(#()" + letter + R"(|\?)*)?)";
  const std::string scheme = "[a-z][a-z0-9+.-]{0,15}";
  const std::string host = R"([a-zA-Z0-9]+((\.|-+)[a-zA-Z0-9]+)*(:([1-5]?\d{1,4}|6[0-4]\d{3}))?)";
  const std::string site = "://" + host + "(/" + letter + "*)?";
  const std::string uri =
      "(" + scheme + site + "|(mailto:|urn:|tel:|data:|file:///)\\w" + letter + "*)" + rest;
  patterns["uri"] = patterns["iri"] = patterns["url"] = patterns["multi-host-uri"] = uri;
  const std::string path = R"((/|/?[\w.~-]+(/)" + letter + "*)?)?";
  patterns["uri-reference"] = patterns["iri-reference"] = uri + "|" + path + rest;
}

Patterns make_patterns() {
  Patterns patterns;
  add_times(patterns);
  add_addresses(patterns);
  const std::string x = "[0-9a-fA-F]";
  const auto uuid = [&](const std::string& version, const std::string& variant) {
    return x + "{8}-" + x + "{4}-" + version + x + "{3}-" + variant + x + "{3}-" + x + "{12}";
  };
  patterns["uuid"] = uuid(x, x);
  for (const char* name : {"uuid1", "uuid3", "uuid4", "uuid5", "uuid6", "uuid7", "uuid8"}) {
    patterns[name] = uuid(name + 4, "[89abAB]");
  }
  patterns["json-pointer"] = "(/([^~/]|~[01])*)*";
  const std::string digit = "[A-Za-z0-9+/]";
  patterns["base64"] = patterns["byte"] = "(" + digit + "{4})*(" + digit + "{2}==|" + digit + "{3}=)?";
  patterns["base64url"] = R"(([\w-]{4})*([\w-]{2}==|[\w-]{3}=)?)";
  patterns["jwt"] = R"([\w-]+\.[\w-]+\.[\w-]*)";
  patterns["fraction"] = R"(-?\d{1,19}(/[1-9]\d{0,18}|\.\d{1,17})?)";
  for (auto& [name, pattern] : patterns) pattern = "^(" + pattern + ")$";
  for (const char* name : {"binary", "password", "path", "file-path", "directory-path"}) patterns[name] = "";
  return patterns;
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const Patterns patterns = make_patterns();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional(found->second);
}

void fit_format(NumberRange& range, std::string_view format) {
  const bool is_unsigned = format.starts_with('u');
  for (const int bits : {8, 16, 32, 64}) {
    if (format.substr(is_unsigned ? 1 : 0) != "int" + std::to_string(bits)) continue;
    const double limit = std::ldexp(1, is_unsigned ? bits : bits - 1);
    range.low = std::max(range.low, is_unsigned ? 0 : -limit);
    range.high = std::min(range.high, std::nextafter(limit, 0));
    if (!range.add_step(1)) range.high = -1 - limit;  // no such multiple has a spelling
  }
}

}  // namespace ingot::grammar
