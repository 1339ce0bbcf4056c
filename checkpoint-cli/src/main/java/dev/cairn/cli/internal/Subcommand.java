package dev.cairn.cli.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.config.StoreConfig;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.ParentCommand;

/** What the commands share: opening a STORE, and resolving an ID. */
abstract class Subcommand implements Callable<Integer> {
  static final String LATEST = "latest";
  static final String STORE = "A path, a URI or a configuration file.";
  static final String ID =
      "A checkpoint's id, a unique start of one, a step, an @alias, 'latest' or 'best'.";

  @Mixin final PolicyFile policyFile = new PolicyFile();

  @ParentCommand private @Nullable CairnCommand cairn;

  Subcommand() {}

  /** For a command that picocli does not make. */
  Subcommand(CairnCommand cairn) {
    this.cairn = cairn;
  }

  static String checkNewId(String id) {
    if (id.equals(LATEST)) {
      throw new IllegalArgumentException(
          "'latest' stands for the newest checkpoint, and cannot be an id");
    }
    return id;
  }

  CairnCommand cairn() {
    return requireNonNull(cairn);
  }

  Terminal terminal() {
    return cairn().terminal;
  }

  static Optional<Path> configFile(String store) {
    StoreUri uri = StoreUri.parse(store);
    boolean isFile =
        uri.scheme().equals("file")
            && uri.path().matches("(?i).*\\.(yaml|yml|json)")
            && !Files.isDirectory(Path.of(uri.path()));
    return isFile ? Optional.of(Path.of(uri.path())) : Optional.empty();
  }

  /** Opens a store that may not exist yet. */
  StorageManager openOrCreate(String store) throws IOException {
    return open(store, policyFile);
  }

  /** Opens a further store, which may not exist yet, and to which --policy does not apply. */
  StorageManager openSecond(String store) throws IOException {
    return open(store, new PolicyFile());
  }

  private StorageManager open(String store, PolicyFile over) throws IOException {
    StorageOptions options = StorageOptions.defaults().withProgress(terminal());
    Optional<StoreConfig> config = over.ofStore(store);
    return config.isPresent() ? config.get().open(options) : StorageManager.open(store, options);
  }

  /** Opens a store that must exist, so that a mistyped path does not pass for an empty store. */
  StorageManager open(String store) throws IOException {
    return existing(openOrCreate(store));
  }

  static StorageManager existing(StorageManager storage) throws IOException {
    StoreUri uri = StoreUri.parse(storage.location());
    if (uri.scheme().equals("file") && Files.notExists(Path.of(uri.path()))) {
      storage.close();
      throw new NoSuchFileException(uri.path());
    }
    return storage;
  }

  static void requireRun(StorageManager storage, String run) throws IOException {
    if (!storage.runs().contains(run)) {
      throw new CheckpointNotFoundException(
          "There is no run " + run + " in " + storage + ". " + runsIn(storage));
    }
  }

  static List<String> aliasesOf(String id, Map<String, String> aliases) {
    return aliases.keySet().stream().filter(name -> id.equals(aliases.get(name))).toList();
  }

  /** Reads several checkpoints, which retention spares meanwhile. */
  static <T> T readAll(
      StorageManager storage, List<String> ids, Io.Mapping<List<Checkpoint>, T> reader)
      throws IOException {
    return ids.isEmpty()
        ? reader.apply(List.of())
        : storage.read(
            ids.get(0),
            first ->
                readAll(
                    storage,
                    ids.subList(1, ids.size()),
                    rest -> reader.apply(Stream.concat(Stream.of(first), rest.stream()).toList())));
  }

  /** Says which runs there are, which shows a typo. */
  static String runsIn(StorageManager storage) throws IOException {
    List<String> runs = storage.runs();
    String named = String.join(", ", runs.subList(0, Math.min(runs.size(), 20)));
    return runs.isEmpty()
        ? "It has no runs"
        : "Its runs: " + named + (runs.size() > 20 ? " and more" : "");
  }

  /** Something that reads a checkpoint. */
  interface Reading {
    void run() throws IOException;
  }

  /**
   * Reads, and records any damage that this finds, so that no later gc relies on the checkpoint.
   */
  void recordingDamage(StorageManager storage, String id, Reading reading) throws IOException {
    try {
      reading.run();
    } catch (CorruptCheckpointException e) {
      // A copy can also find its target damaged.
      if (LocalFiles.reason(e).contains(storage.location() + "/" + id + " ")) {
        recordDamage(storage, id, LocalFiles.reason(e));
      }
      throw e;
    }
  }

  /** A reader may have no right to write, and its own result matters more. */
  void recordDamage(StorageManager storage, String id, @Nullable String reason) {
    try {
      storage.recordDamage(id, reason);
    } catch (CheckpointNotFoundException e) {
      // Without a manifest, nothing relies on it.
    } catch (IOException e) {
      if (cairn().verbose) {
        terminal().note("Cannot record the state of " + id + ": " + LocalFiles.reason(e));
      }
    }
  }
}
