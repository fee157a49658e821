#pragma once

#include <cstddef>
#include <tuple>

// NATS_FORWARD(name, arity, target) defines a C function that a header has declared, as a call of the same
// signature to the address `target`. The linker then binds cnats and node-addon-api to that definition, so
// the addon imports nothing under the name. A wrong arity does not compile. With a null target, the function
// returns zero.
#define NATS_FORWARD(name, arity, target)                                            \
  extern "C" nats_native::ResultOf<decltype(name)> name(NATS_PARAMS_##arity(name)) { \
    using Result = nats_native::ResultOf<decltype(name)>;                            \
    static const auto function = reinterpret_cast<decltype(&(name))>(target);        \
    return function == nullptr ? Result() : function(NATS_ARGS_##arity);             \
  }

#define NATS_PARAM(name, index) nats_native::ParameterOf<decltype(name), index> a##index
#define NATS_PARAMS_0(name)
#define NATS_PARAMS_1(name) NATS_PARAM(name, 0)
#define NATS_PARAMS_2(name) NATS_PARAMS_1(name), NATS_PARAM(name, 1)
#define NATS_PARAMS_3(name) NATS_PARAMS_2(name), NATS_PARAM(name, 2)
#define NATS_PARAMS_4(name) NATS_PARAMS_3(name), NATS_PARAM(name, 3)
#define NATS_PARAMS_5(name) NATS_PARAMS_4(name), NATS_PARAM(name, 4)
#define NATS_PARAMS_6(name) NATS_PARAMS_5(name), NATS_PARAM(name, 5)
#define NATS_PARAMS_7(name) NATS_PARAMS_6(name), NATS_PARAM(name, 6)
#define NATS_PARAMS_8(name) NATS_PARAMS_7(name), NATS_PARAM(name, 7)
#define NATS_PARAMS_9(name) NATS_PARAMS_8(name), NATS_PARAM(name, 8)
#define NATS_PARAMS_10(name) NATS_PARAMS_9(name), NATS_PARAM(name, 9)
#define NATS_PARAMS_11(name) NATS_PARAMS_10(name), NATS_PARAM(name, 10)

#define NATS_ARGS_0
#define NATS_ARGS_1 a0
#define NATS_ARGS_2 NATS_ARGS_1, a1
#define NATS_ARGS_3 NATS_ARGS_2, a2
#define NATS_ARGS_4 NATS_ARGS_3, a3
#define NATS_ARGS_5 NATS_ARGS_4, a4
#define NATS_ARGS_6 NATS_ARGS_5, a5
#define NATS_ARGS_7 NATS_ARGS_6, a6
#define NATS_ARGS_8 NATS_ARGS_7, a7
#define NATS_ARGS_9 NATS_ARGS_8, a8
#define NATS_ARGS_10 NATS_ARGS_9, a9
#define NATS_ARGS_11 NATS_ARGS_10, a10

namespace nats_native {

template <typename Function>
struct Signature;

template <typename R, typename... P>
struct Signature<R(P...)> {
  using Result = R;
  using Parameters = std::tuple<P...>;
};

template <typename Function>
using ResultOf = typename Signature<Function>::Result;

template <typename Function, size_t kIndex>
using ParameterOf = std::tuple_element_t<kIndex, typename Signature<Function>::Parameters>;

}  // namespace nats_native
