// Run when the build is configured. It compiles only if Gloo's TCP classes have the members that
// wire.cc uses, and succeeds only if the library allocates for them the sizes that we compute from
// its headers and the one in missing/.

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>

#include <cstdlib>

namespace {

namespace tcp = gloo::transport::tcp;

struct PairMembers : tcp::Pair {
  using tcp::Pair::changeState, tcp::Pair::device_, tcp::Pair::fd_, tcp::Pair::peer_;
  using tcp::Pair::self_, tcp::Pair::state_, tcp::Pair::tx_;
  void handleEvents(int events) override;
};
struct BufferMembers : tcp::UnboundBuffer {
  using tcp::UnboundBuffer::recvCompletions_, tcp::UnboundBuffer::sendCompletions_;
};

struct Allocated {
  size_t size;
};
bool intercepting = false;

// The size of the first allocation, which then fails, so that nothing is constructed.
template <class Create>
size_t Measure(const Create& create) {
  intercepting = true;
  try {
    create();
  } catch (const Allocated& allocated) {
    return allocated.size;
  }
  return 0;
}

}  // namespace

void* operator new(size_t size) {
  if (!intercepting) return std::malloc(size);
  intercepting = false;
  throw Allocated{size};
}
void operator delete(void* memory) noexcept { std::free(memory); }

int main() {
  const auto context = std::make_shared<tcp::Context>(nullptr, 0, 2);
  const bool fits =
      Measure([&] { context->createPair(1); }) == sizeof(tcp::Pair) &&
      Measure([&] { context->createUnboundBuffer(nullptr, 0); }) == sizeof(tcp::UnboundBuffer);
  return fits ? 0 : 1;
}
