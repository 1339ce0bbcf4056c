package dev.cairn.config;

import static java.util.Objects.requireNonNull;

import dev.cairn.RetentionPolicy;
import dev.cairn.RetentionPolicy.Mode;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.config.internal.ConfigText;
import dev.cairn.config.internal.Searcher;
import dev.cairn.config.internal.Section;
import dev.cairn.config.internal.StorageBlock;
import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.OptionalInt;
import org.jspecify.annotations.Nullable;

/**
 * A store and its retention, as Determined's {@code checkpoint_storage} describes them: the bare
 * block, or a whole experiment, whose {@code searcher} then gives the metric. Immutable. Secrets in
 * it never appear in a message or in {@link #toString}.
 *
 * <pre>{@code
 * StoreConfig config = StoreConfig.read(Path.of("experiment.yaml"));
 * RetentionPolicy policy = config.retention().orElse(RetentionPolicy.keepAll());
 * try (StorageManager storage = config.open();
 *     Run run = Run.builder(storage, "trial-3").retain(policy).build()) {
 *   run.save(100, draft -> draft.write("state", bytes).metric("val_loss", 0.25));
 * }
 * }</pre>
 */
public final class StoreConfig {
  private final String source;
  private final Section block;
  private final Path base;
  private final @Nullable StoreUri uri;
  private final OptionalInt experimentBest;
  private final OptionalInt trialBest;
  private final OptionalInt trialLatest;
  private final @Nullable Searcher searcher;

  private StoreConfig(Section top, String source, Path base, @Nullable StoreConfig master)
      throws IOException {
    this.source = source;

    Section own = StorageBlock.find(top);
    boolean inherits =
        master != null
            && own.isMap()
            && own.text("host_path").isEmpty()
            && own.text("container_path").isEmpty();
    this.base = master != null && inherits ? master.base : base;
    block = master == null ? own : StorageBlock.merge(own, master.block);
    uri =
        StorageBlock.isPlaceless(block)
            ? (master == null ? null : master.uri)
            : StorageBlock.locate(block, this.base);
    experimentBest = block.count(StorageBlock.EXPERIMENT_BEST);
    trialBest = block.count(StorageBlock.TRIAL_BEST);
    trialLatest = block.count(StorageBlock.TRIAL_LATEST);
    searcher = Searcher.find(top).orElse(master == null ? null : master.searcher);
  }

  /**
   * Reads a YAML or JSON file. A relative path in it counts from the file's directory, and a
   * leading {@code ~} is the home directory.
   *
   * <p>The file may be in UTF-8, or in UTF-16 with a byte-order mark. The marks of pasting and
   * editing are accepted: a no-break space for a space, a line that starts with {@code //} as a
   * comment, a tab at the end of a line, and in JSON tabs for indentation and a comma after the
   * last item.
   *
   * @throws IOException if the file cannot be read, is empty or over 256 KiB, or is not one YAML or
   *     JSON document; or naming the line, and the key that is unknown, missing or wrong
   */
  public static StoreConfig read(Path file) throws IOException {
    return readOver(file, null);
  }

  /**
   * Reads an experiment's file, and takes what it leaves out from a master's, as Determined does.
   * If the two have different types, the master's gives only its {@code save_} keys.
   *
   * @throws IOException if either is not valid, as for {@link #read(Path)}
   */
  public static StoreConfig read(Path file, Path master) throws IOException {
    return readOver(file, read(master));
  }

  private static StoreConfig readOver(Path file, @Nullable StoreConfig master) throws IOException {
    return new StoreConfig(
        ConfigText.read(file),
        file.toString(),
        requireNonNull(file.toAbsolutePath().getParent()),
        master);
  }

  /**
   * Parses YAML or JSON, as {@link #read(Path)} does. A relative path counts from the working
   * directory.
   *
   * @throws IOException if the text is not a valid configuration, as for {@link #read(Path)}
   */
  public static StoreConfig parse(String text) throws IOException {
    String source = "The text";
    return new StoreConfig(
        ConfigText.parse(text, source), source, Path.of("").toAbsolutePath(), null);
  }

  /**
   * Returns the store's URI or path, without credentials.
   *
   * @throws IllegalStateException if the configuration has only a policy, and leaves the place to a
   *     master's file
   */
  public String location() {
    if (uri == null) {
      throw new IllegalStateException(placeless().getMessage());
    }
    return uri.toString();
  }

  private IOException placeless() {
    return block.error(
        "needs 'type' to name a store. Without it the file has only a policy, so give a store or the master's file beside it");
  }

  /** Opens the store with the default options, and fails as {@link #open(StorageOptions)} does. */
  public StorageManager open() throws IOException {
    return open(StorageOptions.defaults());
  }

  /**
   * Opens the store, which the caller closes. Nothing in it is changed yet.
   *
   * @throws IllegalArgumentException if its backend is not on the classpath, or refuses a setting
   * @throws IOException if the configuration names no store, or the backend cannot open it, as when
   *     the path is not a directory, or no region or credentials can be found
   */
  public StorageManager open(StorageOptions options) throws IOException {
    if (uri == null) {
      throw placeless();
    }
    StorageBlock.refuseHostPathInContainer(block, base);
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
    if (searcher != null && searcher.metric() != null) {
      return Optional.of(retention(searcher.metric(), searcher.mode()));
    } else if (experimentBest.orElse(0) > 0 || trialBest.orElse(searcher == null ? 0 : 1) > 0) {
      throw new IllegalStateException(
          source + " keeps the best checkpoints, but has no searcher.metric to rank them by");
    }
    boolean configured =
        experimentBest.isPresent() || trialBest.isPresent() || trialLatest.isPresent();
    return configured
        ? Optional.of(RetentionPolicy.determined(0, 0, trialLatest.orElse(1), "", Mode.MIN))
        : Optional.empty();
  }

  /** Returns the policy, ranking by this metric instead of the searcher's. */
  public RetentionPolicy retention(String metric, Mode mode) {
    return RetentionPolicy.determined(
        experimentBest.orElse(0), trialBest.orElse(1), trialLatest.orElse(1), metric, mode);
  }

  @Override
  public String toString() {
    return uri == null ? source : location();
  }
}
