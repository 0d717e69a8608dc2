// It takes `dequantize_row_*` by name. `ggml_get_type_traits` would need the layout of its struct, and
// cannot be asked about a type that is newer than the library.
#include "checkpoint/gguf/ggml.hpp"

#include <dlfcn.h>

#include <array>
#include <exception>

#include "base/encodings.hpp"
#include "base/fail.hpp"

namespace ingot::gguf {
namespace {

#ifdef __APPLE__
// Whole paths, because dyld would look for a bare name in the working folder.
constexpr std::array kGgmlFiles = {"/opt/homebrew/lib/libggml-base.dylib",
                                   "/usr/local/lib/libggml-base.dylib"};
constexpr const char* kGgmlPackage = "Homebrew's ggml";
#else
constexpr std::array kGgmlFiles = {"libggml-base.so.1", "libggml-base.so.0", "libggml-base.so"};
constexpr const char* kGgmlPackage =
    "apt's libggml0, or conda-forge's llama.cpp with its lib in LD_LIBRARY_PATH";
#endif

template <typename Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

/// Older releases read every f16 scale as 0 until a context has been made.
bool start_ggml(void* library) {
  struct InitParams {
    size_t mem_size = 0;
    void* mem_buffer = nullptr;
    bool no_alloc = true;
  };
  const auto make_context = function_in<void*(InitParams)>(library, "ggml_init");
  const auto free_context = function_in<void(void*)>(library, "ggml_free");
  if (make_context == nullptr || free_context == nullptr) return false;
  free_context(make_context({}));
  return true;
}

struct Ggml {
  void* library = nullptr;
  std::string failures;  // if there is none: what the loader said
};

Ggml open_ggml() {
  Ggml ggml;
  for (const char* file : kGgmlFiles) {
    // As it loads, ggml installs a handler that would start a debugger on the whole program.
    const std::terminate_handler handler = std::get_terminate();
    void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    std::set_terminate(handler);
    if (library != nullptr && start_ggml(library)) return {library};
    const std::string failure = library == nullptr ? dlerror() : fmt::format("{}: it has no ggml_init", file);
    ggml.failures += (ggml.failures.empty() ? "" : "; ") + failure;
  }
  return ggml;
}

}  // namespace

Dequantize* find_in_ggml(const BlockType& type, int number, const std::string& subject) {
  static const Ggml ggml = open_ggml();
  void* const library = ggml.library;
  if (library == nullptr)
    fail(ErrorCode::unsupported, "{}, which needs libggml-base: install {} ({})", subject, kGgmlPackage,
         ggml.failures);

  const std::string name = "dequantize_row_" + lower_case(std::string(type.name));
  const auto dequantize = function_in<Dequantize>(library, name.c_str());
  const auto block_values = function_in<int64_t(int)>(library, "ggml_blck_size");
  const auto block_bytes = function_in<size_t(int)>(library, "ggml_type_size");
  if (dequantize == nullptr || block_values == nullptr || block_bytes == nullptr)
    fail(ErrorCode::unsupported, "{}, which the installed libggml-base lacks: install a later release",
         subject);
  if (block_values(number) != type.values || block_bytes(number) != static_cast<size_t>(type.bytes)) {
    fail(ErrorCode::unsupported,
         "{}, with {} values in {} bytes, but the installed libggml-base has {} in {}", subject, type.values,
         type.bytes, block_values(number), block_bytes(number));
  }
  return dequantize;
}

}  // namespace ingot::gguf
