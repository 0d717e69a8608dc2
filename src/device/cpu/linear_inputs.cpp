#include "device/cpu/linear_inputs.hpp"

#include <utility>

namespace ingot::cpu {
namespace {

constexpr std::array<InputForm, kInputForms> kForms{InputForm::floats, InputForm::int8, InputForm::wide_int8,
                                                    InputForm::split};

/// On a Xeon, overwriting lines that every core still holds takes up to a fifth of a prefill with AMX. So its
/// forms go round a larger room, and are out of those caches by the time that they come back.
bool goes_round(InputForm form) {
  return form == InputForm::wide_int8 || form == InputForm::split;
}

int64_t row_bytes_of(InputForm form, int columns) {
  const bool is_int8 = form == InputForm::int8 || form == InputForm::wide_int8;
  return 4 * Rows::stride_for(is_int8 ? ceil_div(columns, kBlock) * kActivationBlockBytes / 4 : columns);
}

bool takes_form(const Context& context, const step::Linear& linear, InputForm form) {
  const auto takes = [&](const Part& part) { return context.matrices[part.matrix].input() == form; };
  return std::ranges::any_of(linear.parts, takes) || (linear.gate && takes(*linear.gate));
}

}  // namespace

int widest_input(const Kernels& kernels, const std::vector<Stack>& matrices, InputForm form) {
  int columns = 0;
  for (const Stack& stack : matrices) {
    if (input_form(kernels, stack) == form) columns = std::max(columns, stack.weight->columns());
  }
  return round_up(columns, kBlock);
}

RowPreparer::RowPreparer(const Kernels& kernels, const std::vector<Stack>& matrices, int rows, int threads,
                         Arena& arena) {
  constexpr int kRoundSteps = 3;  // of the widest kind, that a room which goes round holds
  int widest = 0;
  for (const InputForm form : kForms) {
    const int columns = widest_input(kernels, matrices, form);
    if (columns == 0) continue;
    const int64_t bytes = row_bytes_of(form, columns) * rows * (goes_round(form) ? kRoundSteps : 1);
    rooms_[static_cast<size_t>(form)] = {arena.take<std::byte>(bytes), bytes};
    if (form != InputForm::floats) widest = std::max(widest, columns);
  }
  for (int thread = 0; thread < threads; ++thread) normed_.push_back(arena.take<float>(widest));
}

std::byte* RowPreparer::take(InputForm form, int64_t row_bytes, int rows) const {
  const Room& room = rooms_[static_cast<size_t>(form)];
  if (!goes_round(form) || rows < kMatrixRows) return room.data;
  if (room.used + row_bytes * rows > room.bytes) room.used = 0;
  return room.data + std::exchange(room.used, room.used + row_bytes * rows);
}

PreparedRows RowPreparer::prepare(const Context& context, const step::Linear& linear, Rows x,
                                  const int* sources, int rows) const {
  const bool has_norm = linear.norm.weight != kNoVector;
  PreparedRows prepared;
  std::array<std::byte*, kInputForms> written{};
  for (const InputForm form : kForms) {
    const int64_t row_bytes = row_bytes_of(form, x.width);
    if (form == InputForm::floats && !has_norm && sources == nullptr) {
      prepared[form] = {reinterpret_cast<const std::byte*>(x.data), row_bytes, rows};
    } else if (takes_form(context, linear, form)) {
      std::byte* room = written[static_cast<size_t>(form)] = take(form, row_bytes, rows);
      prepared[form] = {room, row_bytes, rows};
    }
  }
  if (written == decltype(written){}) return prepared;

  const Kernels& kernels = context.kernels;
  context.for_each_row(rows, [&](int row, int thread) {
    const auto place = [&](InputForm form) {
      std::byte* room = written[static_cast<size_t>(form)];
      return room != nullptr ? room + row * prepared[form].row_bytes : nullptr;
    };
    float* source = x[sources != nullptr ? sources[row] : row];
    float* values = has_norm ? normed_[thread] : source;
    if (std::byte* copy = place(InputForm::floats)) values = reinterpret_cast<float*>(copy);
    context.normalize(linear.norm, source, x.width, values);
    if (std::byte* out = place(InputForm::int8)) kernels.quantize(values, x.width, /*wide=*/false, out);
    if (std::byte* out = place(InputForm::wide_int8)) kernels.quantize(values, x.width, /*wide=*/true, out);
    if (std::byte* out = place(InputForm::split)) kernels.matrix.split(values, x.width, out);
  });
  return prepared;
}

}  // namespace ingot::cpu
