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

template <class Message>
std::string EncodeText(const Message& message) {
  detail::Writer writer;
  writer(message);
  return writer.Take();
}

template <class Message>
absl::Status DecodeText(const std::string& bytes, Message& message) {
  detail::Reader reader(bytes);
  reader(message);
  return reader.Finish();
}

}  // namespace

bool IsLarge(const std::shared_ptr<command::Payload>& payload) {
  return payload != nullptr &&
         payload->value.shape().host_bytes() + SizeOf(payload->bytes) > kSmallFrameBytes;
}

void ShiftSpans(Trace& trace, int64_t ns) {
  for (TraceSpan& span : trace.spans) {
    span.begin_ns += ns;
    span.end_ns += ns;
  }
}

Frame Encode(const ToWorker& message) { return EncodeFrame(message); }
Frame Encode(const ToService& message) { return EncodeFrame(message); }
std::string Encode(const Hello& hello) { return EncodeText(hello); }
std::string Encode(const Welcome& welcome) { return EncodeText(welcome); }
absl::Status Decode(const Frame& frame, ToWorker& message) { return DecodeFrame(frame, message); }
absl::Status Decode(const Frame& frame, ToService& message) { return DecodeFrame(frame, message); }
absl::Status Decode(const std::string& bytes, Hello& hello) { return DecodeText(bytes, hello); }
absl::Status Decode(const std::string& bytes, Welcome& welcome) {
  return DecodeText(bytes, welcome);
}

}  // namespace chorus::cluster
