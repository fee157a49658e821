# The release build. Sources, defines and include directories are listed in deps/build-inputs.mjs.
{
  "variables": {
    "list": "node deps/print-build-inputs.mjs",
    # OS is the system that builds, and chooses gyp's tools. A cross build names another system here.
    "target_os%": "<(OS)",
  },
  "target_defaults": {
    # native/host/ finds the host's functions, whatever its name.
    "win_delay_load_hook": "false",
    "defines": ["<!@(<(list) cnats_defines <(target_os))"],
    "include_dirs": ["<!@(<(list) cnats_includes <(target_os))"],
    "cflags": ["-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"],
    "xcode_settings": {
      "GCC_SYMBOLS_PRIVATE_EXTERN": "YES",
      "MACOSX_DEPLOYMENT_TARGET": "11.0",
    },
  },
  "targets": [
    {
      "target_name": "cnats",
      "type": "static_library",
      # Not a thin archive, which Zig cannot link for macOS.
      "standalone_static_library": 1,
      "sources": ["<!@(<(list) cnats_sources <(target_os))"],
      # cnats's parsers let signed integers overflow on outsized input; -fwrapv defines the result.
      "cflags": ["-fwrapv", "-w"],
      "xcode_settings": {"OTHER_CFLAGS": ["-fwrapv", "-w"]},
      "msvs_settings": {"VCCLCompilerTool": {"WarningLevel": "0"}},
    },
    {
      "target_name": "nats_native",
      "dependencies": ["cnats"],
      "sources": ["<!@(<(list) addon_sources <(target_os))"],
      "defines": ["<!@(<(list) addon_defines <(target_os))"],
      "include_dirs": ["<!@(<(list) addon_includes <(target_os))"],
      "cflags!": ["-fno-exceptions"],
      "cflags_cc!": ["-fno-exceptions", "-std=gnu++17", "-std=gnu++20"],
      "cflags_cc": ["-std=c++17", "-fexceptions", "-fvisibility-inlines-hidden"],
      "xcode_settings": {
        "CLANG_CXX_LANGUAGE_STANDARD": "c++17",
        "GCC_ENABLE_CPP_EXCEPTIONS": "YES",
        "GCC_INLINES_ARE_PRIVATE_EXTERN": "YES",
      },
      "msvs_settings": {"VCCLCompilerTool": {"ExceptionHandling": 1}},
      "conditions": [
        ["OS=='win'", {
          "defines!": ["_HAS_EXCEPTIONS=0"],
          "libraries": ["ws2_32.lib"],
        }],
        ["OS!='win' and OS!='mac'", {
          "ldflags": ["-Wl,--gc-sections"],
        }],
        ["target_os=='linux'", {
          "ldflags": [
            # A missing function fails the load, and does not crash the first call.
            "-Wl,-z,now",
            # Relative to build/, since the package's own path may hold spaces.
            "-Wl,--version-script=../native/exports.map",
          ],
          "libraries": ["-ldl"],
        }],
        ["OS=='linux' and target_os=='win'", {
          "cflags": ["-Wno-unknown-pragmas"],
          "libraries": ["-lws2_32"],
        }],
        ["OS=='linux' and target_os=='mac'", {
          "ldflags": ["-Wl,-undefined,dynamic_lookup", "-Wl,-dead_strip"],
        }],
      ],
    },
  ],
}
