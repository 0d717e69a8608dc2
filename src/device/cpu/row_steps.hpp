// The steps that need nothing but their operands and their weights.
#pragma once

#include "device/cpu/values.hpp"

namespace ingot::cpu {

void run_rows(const Context& context, const step::Normalize& normalize, const Operands& on);
void run_rows(const Context& context, const step::Add& add, const Operands& on);
void run_rows(const Context& context, const step::Gate& gate, const Operands& on);
void run_rows(const Context& context, const step::Activate& activate, const Operands& on);
void run_rows(const Context& context, const step::Clamp& clamp, const Operands& on);
void run_rows(const Context& context, const step::Concat& concat, const Operands& on);
void run_rows(const Context& context, const step::Join& join, const Operands& on);
void run_rows(const Context& context, const step::Pool& pool, const Operands& on);
void run_rows(const Context& context, const step::ReadStreams& read, const Operands& on);
void run_rows(const Context& context, const step::WriteStreams& write, const Operands& on);
void run_rows(const Context& context, const step::MatchStreams& match, const Operands& on);

}  // namespace ingot::cpu
