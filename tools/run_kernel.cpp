// Runs one kernel body with no Python, so that an emulator can: operands on stdin, results on stdout.
// Usage: run_kernel SYMBOL BYTES_A_NUMBER COUNT INPUTS ENTRIES_OF_EACH_OPERAND...
#include <cstdio>
#include <cstdlib>

#include "instruction_sets.h"

int main(int argc, char** argv) {
  using namespace liefm;
  const Entry* entry = argc > 5 ? find_entry(baseline::instruction_set, argv[1]) : nullptr;
  if (!entry) return 2;
  const int bytes = std::atoi(argv[2]), count = std::atoi(argv[3]), inputs = std::atoi(argv[4]);
  std::vector<std::vector<char>> buffers;
  std::vector<Port> ports;
  for (int i = 5; i < argc; ++i) {
    auto& buffer = buffers.emplace_back(size_t(bytes) * count * std::atoi(argv[i]));
    if (i - 5 < inputs && std::fread(buffer.data(), buffer.size(), 1, stdin) != 1) return 3;
    ports.push_back({buffer.data(), Access::packed});
  }
  const Version& version = bytes == 8 ? entry->float64 : entry->float32;
  std::vector<char> frame(version.frame_bytes);
  ports.push_back({frame.data(), Access::packed});
  version.body(ports.data(), count);
  for (size_t i = inputs; i < buffers.size(); ++i) std::fwrite(buffers[i].data(), buffers[i].size(), 1, stdout);
}
