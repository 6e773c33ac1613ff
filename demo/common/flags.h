#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "demo/common/session.h"

namespace chorus::cli {

/// Accepts a finite number above 0.
inline CLI::Validator Seconds() {
  return {[](std::string& text) {
            char* end = nullptr;
            const double value = std::strtod(text.c_str(), &end);
            return *end == '\0' && value > 0 && value < 1e9
                       ? ""
                       : text + " is not a positive number of seconds";
          },
          ""};
}

/// A program is compiled where it runs, so with workers it is they that take this flag.
inline CLI::Option* AddTf32Flag(CLI::App& app, bool& tf32) {
  return app.add_flag("--tf32", tf32,
                      "Let a GPU take f32 products in TF32, as JAX does by default");
}

/// The flags that an application and a worker have alike. `options` has fields of their names.
template <class Options>
void AddNetworkFlags(CLI::App& app, Options& options) {
  TlsFiles& files = options.tls;
  app.add_option("--tls-certificate", files.certificate, "For mutual TLS: this side's certificate")
      ->type_name("FILE.pem");
  app.add_option("--tls-key", files.key, "Its key")->type_name("FILE.pem");
  app.add_option("--tls-authority", files.authority, "The certificate that signed the other side's")
      ->type_name("FILE.pem");
  app.add_flag("--trusted-network", options.trusted_network,
               "With TLS, let collectives go between workers in clear; needed on both sides");
  app.add_option_function<double>(
         "--silence-limit",
         [&options](double limit) { options.silence_limit = absl::Seconds(limit); },
         "After how many seconds of silence the other side is lost; by default 60")
      ->check(Seconds());
}

inline void AddRuntimeFlags(CLI::App& app, RuntimeFlags& flags, int max_replicas = 1024) {
  app.add_option("--platform", flags.platform, "Where to run; by default CUDA if it has a device")
      ->check(CLI::IsMember({"host", "cuda"}));
  app.add_option("--replicas", flags.replicas, "How many replicas to run")
      ->check(CLI::Range(1, max_replicas));
  app.add_option("--memory", flags.memory, "Which memory holds values and temporaries")
      ->check(CLI::IsMember({"device", "unified"}));
  app.add_option("--timeout", flags.timeout_seconds, "Cancel and fail after this many seconds")
      ->check(Seconds());
  app.add_option("--trace", flags.trace, "Write a trace that Perfetto opens")
      ->type_name("FILE.json");
  app.add_option("--workers", flags.workers, "Place the replicas on these workers, in turn")
      ->type_name("HOST:PORT,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  AddTf32Flag(app, flags.tf32)->excludes("--workers");
  AddNetworkFlags(app, flags);
}

/// The exit code if there is nothing left to do: 0 after help, and 2 for wrong usage.
inline std::optional<int> Parse(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", app.get_name() + " " CHORUS_VERSION);
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
}

}  // namespace chorus::cli
