// Generated from lib/binding/layout.ts, which explains each name, by `npm run generate`.
#pragma once

#include <cstdint>

namespace nats_native {

enum class Size : uint32_t {
  kControl = 192,
  kRing = 65536,
  kCommand = 64,
  kRecord = 96,
  kBatch = 65536,
  kSubjects = 512,
};

enum class Control : uint32_t {
  kHead = 0,
  kTail = 16,
  kRetired = 17,
  kSleep = 32,
};

enum class Sleep : uint32_t {
  kAwake = 0,
  kDozing = 1,
  kAsleep = 2,
  kCorked = 3,
};

enum class Fed : uint32_t {
  kDelivers = 1,
  kFull = 2,
  kOverrun = 4,
};

enum class CommandWord : uint32_t {
  kSize = 0,
  kOp = 1,
  kLimit = 8,
  kLease = 9,
  kCall = 10,
  kConsumer = 11,
  kSubjectLength = 12,
  kReplyLength = 13,
  kHeaderLength = 14,
  kBodyLength = 15,
};

enum class CommandFloat : uint32_t {
  kId = 1,
  kDuration = 2,
  kSequence = 3,
};

enum class Op : uint32_t {
  kPublish = 1,
  kPublishUnbuffered = 2,
  kPublishAtMostOnce = 3,
  kPull = 4,
  kSubscribe = 5,
  kUnsubscribe = 6,
  kPing = 7,
  kGetMessage = 8,
  kEndKeepAlive = 9,
  kExtendKeepAlive = 10,
  kReviewKeepAlive = 11,
  kWithdrawRequest = 12,
  kRequestSync = 13,
  kAck = 14,
  kAckCumulative = 15,
  kNak = 16,
  kWorking = 17,
  kTerm = 18,
  kAckText = 19,
  kAckSync = 20,
};

enum class RecordWord : uint32_t {
  kSize = 0,
  kKind = 1,
  kReplyLength = 4,
  kSubjectLength = 5,
  kHeaderLength = 6,
  kDataLength = 7,
  kTimeLow = 18,
  kTimeHigh = 19,
  kLease = 20,
  kDomainLength = 21,
  kStreamLength = 22,
  kConsumerLength = 23,
};

enum class RecordFloat : uint32_t {
  kId = 1,
  kSubjectKey = 4,
  kStreamSequence = 5,
  kDeliverySequence = 6,
  kDeliveryCount = 7,
  kPending = 8,
};

enum class EventFloat : uint32_t {
  kFirst = 5,
  kSecond = 6,
  kThird = 7,
};

enum class Kind : uint32_t {
  kMessage = 1,
  kDelivery = 2,
  kGreeting = 3,
  kChallenge = 4,
  kUp = 5,
  kDown = 6,
  kInfo = 7,
  kServerError = 8,
  kPong = 9,
  kPing = 10,
  kStale = 11,
  kTooLong = 12,
  kReturned = 13,
  kRefused = 14,
  kStored = 15,
  kLeaseExpired = 16,
  kMarker = 17,
  kClosed = 18,
};

template <typename Enum>
constexpr uint32_t Number(Enum member) {
  return static_cast<uint32_t>(member);
}

}  // namespace nats_native
