package dev.cairn.config;

import static java.util.Objects.requireNonNull;

import dev.cairn.RetentionPolicy;
import dev.cairn.RetentionPolicy.Mode;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backends;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.OptionalInt;
import org.jspecify.annotations.Nullable;

/**
 * A store and its retention, as Determined's {@code checkpoint_storage} describes them: the bare
 * block, or a whole experiment, whose {@code searcher} then gives the metric. Immutable. Secrets in
 * it never appear in a message or in {@link #toString}.
 */
public final class StoreConfig {
  private static final String BLOCK = "checkpoint_storage";

  private final String source;
  private final StoreUri uri;
  private final OptionalInt experimentBest;
  private final OptionalInt trialBest;
  private final OptionalInt trialLatest;
  private final @Nullable String metric;
  private final Mode mode;
  private final boolean hasSearcher;

  private StoreConfig(String text, String source, Path base) throws IOException {
    this.source = source;
    Section top = ConfigText.parse(text, source);
    Optional<Section> nested = top.isMap() ? top.get(BLOCK) : Optional.empty();
    Optional<Section> searcher = top.isMap() ? top.get("searcher") : Optional.empty();
    if (nested.isEmpty()
        && (top.isMap() ? searcher.isPresent() : !top.text().matches("(?s)[/~.].*|\\w+:/.*"))) {
      throw top.error("has no " + BLOCK);
    }
    Section block = nested.orElse(top);
    uri = StorageBlock.locate(block, base);
    experimentBest =
        block.isMap() ? block.count(StorageBlock.EXPERIMENT_BEST) : OptionalInt.empty();
    trialBest = block.isMap() ? block.count(StorageBlock.TRIAL_BEST) : OptionalInt.empty();
    trialLatest = block.isMap() ? block.count(StorageBlock.TRIAL_LATEST) : OptionalInt.empty();
    hasSearcher = searcher.isPresent();
    metric = searcher.isEmpty() ? null : searcher.get().text("metric").orElse(null);
    mode =
        searcher.isEmpty() || searcher.get().flag("smaller_is_better", true) ? Mode.MIN : Mode.MAX;
  }

  /**
   * Reads a YAML or JSON file. A relative path in it counts from the file's directory.
   *
   * @throws IOException naming the line, and the key that is unknown, missing or wrong
   */
  public static StoreConfig read(Path file) throws IOException {
    byte[] bytes;
    try (InputStream in = Files.newInputStream(file)) {
      bytes = in.readNBytes(ConfigText.MAX_BYTES + 1);
    } catch (IOException e) {
      throw new IOException(
          "Cannot read the configuration "
              + file
              + ": "
              + LocalFiles.reason(e).replace(file + ": ", ""),
          e);
    }
    if (bytes.length > ConfigText.MAX_BYTES) {
      throw ConfigText.tooLarge(file.toString());
    }
    return new StoreConfig(
        ConfigText.decode(bytes),
        file.toString(),
        requireNonNull(file.toAbsolutePath().getParent()));
  }

  /**
   * Parses YAML or JSON, as {@link #read} does. A relative path counts from the working directory.
   */
  public static StoreConfig parse(String text) throws IOException {
    return new StoreConfig(text, "The text", Path.of("").toAbsolutePath());
  }

  /** Returns the store's URI or path, without credentials. */
  public String location() {
    return uri.toString();
  }

  /** Opens the store. Its backend must be on the classpath. */
  public StorageManager open() throws IOException {
    return open(StorageOptions.defaults());
  }

  /** Opens the store, with options. */
  public StorageManager open(StorageOptions options) throws IOException {
    return StorageManager.of(Backends.open(uri), options);
  }

  /**
   * Returns the policy, with Determined's defaults for the counts that are left out, except that
   * nothing is best without a metric. It is empty if there is neither a {@code save_} key nor a
   * searcher's metric.
   *
   * @throws IllegalStateException if it asks for the best, and does not say by which metric
   */
  public Optional<RetentionPolicy> retention() {
    if (metric != null) {
      return Optional.of(retention(metric, mode));
    } else if (experimentBest.orElse(0) > 0 || trialBest.orElse(hasSearcher ? 1 : 0) > 0) {
      throw new IllegalStateException(
          source + " keeps the best checkpoints, but has no searcher.metric to rank them by");
    }
    boolean configured =
        experimentBest.isPresent() || trialBest.isPresent() || trialLatest.isPresent();
    return configured
        ? Optional.of(RetentionPolicy.determined(0, 0, trialLatest.orElse(1), "", mode))
        : Optional.empty();
  }

  /** Returns the policy, ranking by this metric instead of the searcher's. */
  public RetentionPolicy retention(String metric, Mode mode) {
    return RetentionPolicy.determined(
        experimentBest.orElse(0), trialBest.orElse(1), trialLatest.orElse(1), metric, mode);
  }

  @Override
  public String toString() {
    return location();
  }
}
