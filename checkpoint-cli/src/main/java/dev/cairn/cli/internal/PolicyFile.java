package dev.cairn.cli.internal;

import dev.cairn.RetentionPolicy;
import dev.cairn.config.StoreConfig;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/**
 * The option that gives an experiment's policy beside a store, or beside the master's file that
 * names one.
 */
final class PolicyFile {
  @Option(
      names = "--policy",
      paramLabel = "FILE",
      description =
          "An experiment's file, for its policy. If STORE is the master's file, the two are merged.")
  @Nullable Path file;

  boolean isGiven() {
    return file != null;
  }

  /** Returns the configuration of the store, which is none if STORE is a path or a URI. */
  Optional<StoreConfig> ofStore(String store) throws IOException {
    Path master = Subcommand.configFile(store).orElse(null);
    return master == null
        ? Optional.empty()
        : Optional.of(file == null ? StoreConfig.read(master) : StoreConfig.read(file, master));
  }

  Optional<StoreConfig> ofPolicy(String store) throws IOException {
    Optional<StoreConfig> merged = ofStore(store);
    return merged.isPresent() || file == null ? merged : Optional.of(StoreConfig.read(file));
  }

  static Optional<RetentionPolicy> retention(Optional<StoreConfig> config) {
    try {
      return config.flatMap(StoreConfig::retention);
    } catch (IllegalStateException e) {
      throw new IllegalArgumentException(
          e.getMessage()
              + ". Add one, give the experiment's file as the policy, or give gc --metric and --mode",
          e);
    }
  }
}
