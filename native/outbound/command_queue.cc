#include "outbound/command_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace nats_native {

namespace {
constexpr size_t kLineEnd = 2;
}

void CommandQueue::Append(std::string_view commands) {
  if (!commands.empty()) std::memcpy(Extend(commands.size()), commands.data(), commands.size());
}

char* CommandQueue::Extend(size_t size) {
  if (empty()) Pop();  // Rewinds the spent block.
  if (blocks_.empty() || blocks_.back().room() < size) {
    if (empty()) blocks_.clear();
    blocks_.emplace_back(*pool_, size <= kBlockSize ? kBlockSize : size + kLineEnd);
  }
  return blocks_.back().Extend(size);
}

void CommandQueue::Splice(CommandQueue& other) {
  if (other.empty()) return;
  if (empty()) {
    Pop();
    blocks_.swap(other.blocks_);
    return;
  }
  // Each block leaves `other` as it arrives here, so that the call can be repeated after std::bad_alloc.
  for (; !other.blocks_.empty(); other.blocks_.pop_front()) {
    Block& block = other.blocks_.front();
    // Behind a stalled server, each command could otherwise hold a block of its own.
    if (block.size() <= blocks_.back().room()) {
      Append({block.data(), block.size()});
    } else {
      blocks_.push_back(std::move(block));
    }
  }
}

std::optional<Command> CommandQueue::Pop() {
  while (!blocks_.empty()) {
    Block& block = blocks_.front();
    if (auto command = Command::Parse({block.data() + offset_, block.size() - offset_})) {
      offset_ += command->size;
      return command;
    }
    offset_ = 0;
    if (blocks_.size() == 1 && block.capacity() == kBlockSize) {
      block.Clear();  // Kept, so that a trickle of commands allocates nothing.
      break;
    }
    blocks_.pop_front();
  }
  return std::nullopt;
}

std::optional<Block> CommandQueue::TakeBlockOf(const Command& command) {
  if (blocks_.front().size() != command.size || blocks_.front().room() < kLineEnd) return std::nullopt;
  std::optional<Block> block = std::move(blocks_.front());
  blocks_.pop_front();
  offset_ = 0;
  return block;
}

}  // namespace nats_native
