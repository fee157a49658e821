#pragma once

#include <chrono>

namespace nats_native {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Millis = std::chrono::milliseconds;

constexpr Time kNever = Time::max();

// Clamped, so that no number from JS can overflow a deadline. NaN counts as zero.
inline Millis ToMillis(double milliseconds) {
  constexpr double kCentury = 3.2e12;
  if (!(milliseconds > 0)) return Millis(0);
  return Millis(static_cast<Millis::rep>(milliseconds < kCentury ? milliseconds : kCentury));
}

}  // namespace nats_native
