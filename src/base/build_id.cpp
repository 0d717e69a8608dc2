#include "base/build_id.hpp"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#ifdef __APPLE__
#include <dlfcn.h>
#include <mach-o/loader.h>
#else
#include <link.h>
#endif

#include "base/sha256.hpp"

namespace ingot {
namespace {

/// Its address tells which of the loaded files is ours.
const char kInThisBuild = 0;

#ifndef __APPLE__

using ProgramHeader = ElfW(Phdr);

struct LoadedFile {
  uintptr_t base = 0;
  std::span<const ProgramHeader> headers;

  std::string_view contents(const ProgramHeader& header) const {
    return {reinterpret_cast<const char*>(base + header.p_vaddr), header.p_filesz};
  }
};

LoadedFile own_loaded_file() {
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* found) {
    const LoadedFile file{info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
    const uintptr_t address = reinterpret_cast<uintptr_t>(&kInThisBuild) - file.base;
    const bool is_ours = std::ranges::any_of(file.headers, [&](const ProgramHeader& header) {
      return header.p_type == PT_LOAD && address - header.p_vaddr < header.p_memsz;
    });
    if (is_ours) *static_cast<LoadedFile*>(found) = file;
    return is_ours ? 1 : 0;
  };
  LoadedFile file;
  dl_iterate_phdr(visit, &file);
  return file;
}

/// Each note is a header, a name and a value, and the last two start at multiples of `alignment`.
std::string_view id_among_notes(std::string_view notes, size_t alignment) {
  const auto aligned = [&](size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes.data());
    const size_t value = std::min(aligned(sizeof note + note.n_namesz), notes.size());
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU"))
      return notes.substr(value, note.n_descsz);
    notes.remove_prefix(std::min(aligned(value + note.n_descsz), notes.size()));
  }
  return {};
}

#endif

}  // namespace

#ifdef __APPLE__

std::string build_id() {
  Dl_info info{};
  if (dladdr(&kInThisBuild, &info) == 0) return {};
  const auto* header = static_cast<const mach_header_64*>(info.dli_fbase);
  const auto* next = reinterpret_cast<const char*>(header + 1);
  for (uint32_t i = 0; i < header->ncmds; ++i) {
    const auto* command = reinterpret_cast<const load_command*>(next);
    if (command->cmd == LC_UUID) return {next, command->cmdsize};
    next += command->cmdsize;
  }
  return {};
}

#else

std::string build_id() {
  const LoadedFile file = own_loaded_file();
  for (const ProgramHeader& header : file.headers) {
    if (header.p_type != PT_NOTE) continue;
    const std::string_view id = id_among_notes(file.contents(header), header.p_align == 8 ? 8 : 4);
    if (!id.empty()) return std::string(id);
  }
  // Not every linker writes one. The code and its constants say the same, but take longer to read.
  std::string digests;
  for (const ProgramHeader& header : file.headers) {
    if (header.p_type != PT_LOAD || (header.p_flags & (PF_R | PF_W)) != PF_R) continue;
    const std::string_view contents = file.contents(header);
    const Sha256 digest = sha256_of({std::as_bytes(std::span(contents))});
    digests.append(reinterpret_cast<const char*>(digest.data()), sizeof digest);
  }
  return digests;
}

#endif

}  // namespace ingot
