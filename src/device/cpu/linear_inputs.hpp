#pragma once

#include <array>
#include <vector>

#include "device/cpu/context.hpp"

namespace ingot::cpu {

/// The rows of one step, in the forms that its matrices take.
class PreparedRows {
 public:
  Activations& operator[](InputForm form) { return forms_[static_cast<size_t>(form)]; }
  const Activations& operator[](InputForm form) const { return forms_[static_cast<size_t>(form)]; }

  /// Makes every row read as the first.
  void repeat_first() {
    for (Activations& form : forms_) form.row_bytes = 0;
  }

 private:
  std::array<Activations, kInputForms> forms_{};
};

/// The most columns that any of the matrices has, in whole blocks, among those that take this form.
int widest_input(const Kernels& kernels, const std::vector<Stack>& matrices, InputForm form);

/// Norms the rows of linear steps, and quantizes or splits them.
class RowPreparer {
 public:
  RowPreparer(const Kernels& kernels, const std::vector<Stack>& matrices, int rows, int threads,
              Arena& arena);

  /// Row r comes from row `sources[r]` of x, or from row r if that is null. The result lasts until the next
  /// call.
  PreparedRows prepare(const Context& context, const step::Linear& linear, Rows x, const int* sources,
                       int rows) const;

 private:
  /// Room for the rows of one form.
  struct Room {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    mutable int64_t used = 0;
  };

  std::byte* take(InputForm form, int64_t row_bytes, int rows) const;

  std::array<Room, kInputForms> rooms_;
  std::vector<float*> normed_;  // a row for each thread
};

}  // namespace ingot::cpu
