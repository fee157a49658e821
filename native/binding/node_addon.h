#pragma once

// Any C++ exception on the JS thread, such as std::bad_alloc, becomes a JS error and not an abort. Every file
// must agree on this, so none includes napi.h itself.
#define NODE_ADDON_API_CPP_EXCEPTIONS_ALL
#include <napi.h>
