#include "chorus/actors/cluster/protocol.h"

#include "chorus/messages/codec.h"

namespace chorus::cluster {
namespace {

template <class Message>
Frame EncodeFrame(const Message& message) {
  Frame frame(1);
  detail::Writer writer(&frame);
  writer(message);
  const auto fields = std::make_shared<std::string>(writer.Take());
  frame[0] = HostBuffer(fields, std::as_writable_bytes(std::span(*fields)));
  return frame;
}

template <class Message>
absl::Status DecodeFrame(const Frame& frame, Message& message) {
  if (frame.empty()) return InvalidArgument("malformed message: it is empty");
  detail::Reader reader({reinterpret_cast<const char*>(frame[0].data()), frame[0].bytes().size()},
                        std::span(frame).subspan(1));
  reader(message);
  return reader.Finish();
}

}  // namespace

void Tell(const Link& link, const ToService& message, std::optional<int> lane) {
  Frame frame = Encode(message);
  if (!lane) lane = SizeOf(frame) > kSmallFrameBytes ? kBulkLane : kControlLane;
  link.Send(*lane, std::move(frame));
}

Frame Encode(const ToWorker& message) { return EncodeFrame(message); }
Frame Encode(const ToService& message) { return EncodeFrame(message); }

std::string Encode(const Hello& hello) {
  detail::Writer writer;
  writer(hello);
  return writer.Take();
}

absl::Status Decode(const Frame& frame, ToWorker& message) { return DecodeFrame(frame, message); }
absl::Status Decode(const Frame& frame, ToService& message) { return DecodeFrame(frame, message); }

absl::Status Decode(const std::string& bytes, Hello& hello) {
  detail::Reader reader(bytes);
  reader(hello);
  return reader.Finish();
}

}  // namespace chorus::cluster
