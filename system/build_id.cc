#include "system/build_id.h"

#include <elf.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "base/check.h"
#include "base/range.h"

namespace lockstep {
namespace {

constexpr size_t kIdBytes = 8;

using Bytes = std::span<const unsigned char>;

Bytes find_id(Bytes notes, size_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = round_up(sizeof note + note.n_namesz, alignment);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(notes.data() + sizeof note, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
      return notes.subspan(start, note.n_descsz);
    }
    notes = notes.subspan(std::min(round_up(start + note.n_descsz, alignment), notes.size()));
  }
  return {};
}

// The first object visited is the program itself, and returning 1 skips its libraries.
int visit_program(dl_phdr_info* program, size_t, void* result) {
  Bytes& id = *static_cast<Bytes*>(result);
  for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    const auto* notes =
        reinterpret_cast<const unsigned char*>(program->dlpi_addr + segment.p_vaddr);
    id = find_id({notes, segment.p_memsz}, std::max<size_t>(segment.p_align, 4));
  }
  return 1;
}

}  // namespace

std::string build_id() {
  Bytes id;
  dl_iterate_phdr(visit_program, &id);
  LS_CHECK(id.size() >= kIdBytes);
  std::string text;
  for (const unsigned char byte : id.first(kIdBytes)) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace lockstep
