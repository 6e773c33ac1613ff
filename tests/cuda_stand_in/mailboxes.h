#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace chorus::stand_in {

/// How one NCCL rank reaches the others, in this process or any on the machine: a queue for each
/// pair, in an anonymous file that goes with the last of them. Only inside Call.
class Mailboxes {
 public:
  using Message = std::vector<uint64_t>;
  enum class Presence : uint8_t { kAwaited, kHere, kLeft, kDead };

  /// Makes the file, which can be joined for as long as the first rank of this process lives.
  static std::string NewId();

  /// Throws if the file has gone, the rank is taken, or another has the same `gpu`.
  Mailboxes(const std::string& id, int rank, int size, uint64_t gpu);
  Mailboxes(const Mailboxes&) = delete;
  Mailboxes& operator=(const Mailboxes&) = delete;
  ~Mailboxes();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether any rank has `presence`.
  bool Any(Presence presence) const;

  /// Never waits for the receiver.
  void Send(int to, const Message& message);
  /// How many messages have arrived and not been received.
  uint64_t Unread(int from) const;
  Message Receive(int from);

 private:
  struct File;
  struct Board;
  struct Cursor {
    int64_t write_offset = 0;
    int64_t read_offset = 0;
    uint64_t received = 0;
  };

  Presence PresenceOf(int rank) const;

  const int rank_;
  const int size_;
  std::unique_ptr<File> original_;
  std::unique_ptr<File> file_;
  std::shared_ptr<Board> board_;
  std::vector<Cursor> cursors_;
};

}  // namespace chorus::stand_in
