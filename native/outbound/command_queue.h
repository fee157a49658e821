#pragma once

#include <deque>
#include <optional>
#include <string_view>

#include "outbound/command.h"
#include "util/block.h"

namespace nats_native {

// Commands in native memory, oldest first. Guarded by its owner.
class CommandQueue {
 public:
  static constexpr size_t kBlockSize = size_t{32} * 1024;

  explicit CommandQueue(BlockPool& pool) : pool_(&pool) {}

  bool empty() const { return blocks_.empty() || (blocks_.size() == 1 && blocks_.front().size() == offset_); }

  // `commands` are whole commands.
  void Append(std::string_view commands);

  // Room for whole commands, which the caller writes at once.
  char* Extend(size_t size);

  // Moves all of `other`, none of which has been popped, to the end of this queue.
  void Splice(CommandQueue& other);

  // Shows `visit` each command of a queue from which none has been popped.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Block& block : blocks_) {
      std::string_view rest(block.data(), block.size());
      for (std::optional<Command> each; (each = Command::Parse(rest)); rest.remove_prefix(each->size))
        visit(*each);
    }
  }

  // The view lasts until the next call of any method. Malformed bytes end their block.
  std::optional<Command> Pop();

  // Makes the command that was just popped the first again.
  void PutBack(const Command& command) { offset_ -= command.size; }

  // The block of the command that was just popped, if that has one to itself. The block has room for a line's
  // end behind the command, whose view then lasts as long as the block.
  std::optional<Block> TakeBlockOf(const Command& command);

 private:
  BlockPool* pool_;
  std::deque<Block> blocks_;
  size_t offset_ = 0;
};

}  // namespace nats_native
