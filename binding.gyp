# The release build. Sources, defines and include directories are listed in deps/build-inputs.mjs.
{
  "variables": {
    "list": "node deps/print-build-inputs.mjs",
  },
  "target_defaults": {
    "defines": ["<!@(<(list) cnats_defines <(OS))"],
    "include_dirs": ["<!@(<(list) cnats_includes <(OS))"],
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
      "win_delay_load_hook": "false",
      "sources": ["<!@(<(list) cnats_sources <(OS))"],
      # cnats's parsers let signed integers overflow on outsized input; -fwrapv defines the result.
      "cflags": ["-fwrapv", "-w"],
      "xcode_settings": {"OTHER_CFLAGS": ["-fwrapv", "-w"]},
      "msvs_settings": {"VCCLCompilerTool": {"WarningLevel": "0"}},
    },
    {
      "target_name": "nats_native",
      "dependencies": ["cnats"],
      "sources": ["<!@(<(list) addon_sources <(OS))"],
      "defines": ["<!@(<(list) addon_defines <(OS))"],
      "include_dirs": ["<!@(<(list) addon_includes <(OS))"],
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
          "ldflags": [
            # cnats's threads outlive the worker that loaded the addon, so its code must stay mapped.
            "-Wl,-z,nodelete",
            # A runtime without OpenSSL's symbols gets an error from the load, not a crash at the first call.
            "-Wl,-z,now",
            "-Wl,--gc-sections",
          ],
        }],
        ["OS=='linux'", {
          # Relative to build/, since the package's own path may hold spaces.
          "ldflags": ["-Wl,--version-script=../native/exports.map"],
        }],
      ],
    },
  ],
}
