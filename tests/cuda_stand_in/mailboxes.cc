#include "tests/cuda_stand_in/mailboxes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <map>

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

constexpr int kMaxRanks = 16;

/// The files that this process has made and not yet joined, by id.
std::map<std::string, int>& Unjoined() {
  static auto* const files = new std::map<std::string, int>;
  return *files;
}

void Check(bool succeeded) {
  if (!succeeded) throw Failure{CUDA_ERROR_OPERATING_SYSTEM};
}

// The file is sparse, and what has been read is given back.
int64_t QueueStart(int from, int to) { return int64_t{1 + from * kMaxRanks + to} << 40; }

// A rank holds this lock for as long as it lives.
flock SeatLock(int rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

}  // namespace

struct Mailboxes::File {
  ~File() { close(descriptor); }
  const int descriptor;
};

/// The start of the file.
struct Mailboxes::Board {
  std::atomic<Presence> presence[kMaxRanks];
  std::atomic<uint64_t> gpus[kMaxRanks];
  std::atomic<uint64_t> sent[kMaxRanks][kMaxRanks];
};

// An id is a path to the file, a space, and the file's name.
std::string Mailboxes::NewId() {
  const std::string name = Text("nccl-", getpid(), "-", TheMachine().next_handle += 16, ".");
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  Check(file >= 0 && ftruncate(file, sizeof(Board)) == 0);
  return Unjoined().emplace(Text("/proc/", getpid(), "/fd/", file, " ", name), file).first->first;
}

Mailboxes::Mailboxes(const std::string& id, int rank, int size, uint64_t gpu)
    : rank_(rank), size_(size), cursors_(kMaxRanks) {
  Require(rank >= 0 && rank < size && size <= kMaxRanks, "bad rank");
  const size_t space = id.find(' ');
  Require(id.starts_with("/proc/") && space != std::string::npos, "NCCL has not made that id");
  if (const auto own = Unjoined().extract(id)) original_ = std::make_unique<File>(own.mapped());
  const std::string path = id.substr(0, space);
  std::error_code gone;
  Check(std::filesystem::read_symlink(path, gone)
            .string()
            .starts_with("/memfd:" + id.substr(space + 1)));
  file_ = std::make_unique<File>(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* const mapped =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file_->descriptor, 0);
  Check(mapped != MAP_FAILED);
  board_.reset(static_cast<Board*>(mapped), [](Board* board) { munmap(board, sizeof(Board)); });

  flock seat = SeatLock(rank);
  Require(
      PresenceOf(rank) == Presence::kAwaited && fcntl(file_->descriptor, F_OFD_SETLK, &seat) == 0,
      "the rank has joined before");
  board_->gpus[rank] = gpu;
  for (int other = 0; other < size; ++other)
    Require(other == rank || board_->gpus[other] != gpu, "two ranks share a GPU");
  board_->presence[rank] = Presence::kHere;
}

Mailboxes::~Mailboxes() { board_->presence[rank_] = Presence::kLeft; }

Mailboxes::Presence Mailboxes::PresenceOf(int rank) const {
  const Presence said = board_->presence[rank];
  if (said != Presence::kHere || rank == rank_) return said;
  flock seat = SeatLock(rank);
  if (fcntl(file_->descriptor, F_OFD_GETLK, &seat) != 0 || seat.l_type != F_UNLCK) return said;
  return board_->presence[rank] == Presence::kLeft ? Presence::kLeft : Presence::kDead;
}

bool Mailboxes::Any(Presence presence) const {
  for (int rank = 0; rank < size_; ++rank) {
    if (PresenceOf(rank) == presence) return true;
  }
  return false;
}

void Mailboxes::Send(int to, const Message& message) {
  const auto write = [&](const void* bytes, int64_t size) {
    int64_t& offset = cursors_[to].write_offset;
    Check(pwrite(file_->descriptor, bytes, size, QueueStart(rank_, to) + offset) == size);
    offset += size;
  };
  const int64_t size = std::ssize(message) * int64_t{sizeof(uint64_t)};
  write(&size, sizeof size);
  write(message.data(), size);
  ++board_->sent[rank_][to];
}

uint64_t Mailboxes::Unread(int from) const {
  return board_->sent[from][rank_] - cursors_[from].received;
}

Mailboxes::Message Mailboxes::Receive(int from) {
  Cursor& cursor = cursors_[from];
  const int64_t start = QueueStart(from, rank_);
  const auto read = [&](void* bytes, int64_t size) {
    Check(pread(file_->descriptor, bytes, size, start + cursor.read_offset) == size);
    cursor.read_offset += size;
  };
  int64_t size = 0;
  read(&size, sizeof size);
  Message message(size / sizeof(uint64_t));
  read(message.data(), size);
  ++cursor.received;
  fallocate(file_->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
            cursor.read_offset);
  return message;
}

}  // namespace chorus::stand_in
