package dev.cairn.cli.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StorageOptions;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.config.StoreConfig;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParentCommand;

/** What the commands share: opening a STORE, and resolving an ID. */
abstract class Subcommand implements Callable<Integer> {
  static final String LATEST = "latest";
  static final String STORE = "A path, a URI or a configuration file.";
  static final String ID = "A checkpoint's id, or 'latest'.";

  @ParentCommand private @Nullable CairnCommand cairn;

  /** The option that says whose checkpoint {@code latest} is. */
  static final class Latest {
    @Option(names = "--run", paramLabel = "NAME", description = "The run that 'latest' refers to.")
    @Nullable String run;

    /**
     * Refuses to fall back: one who deletes or verifies the latest does not mean the one before.
     */
    String resolveExactly(StorageManager storage, String id) throws IOException {
      if (id.equals(LATEST)) {
        Set<String> unreadable = unlisted(storage, list(storage));
        if (!unreadable.isEmpty()) {
          throw new IOException(
              "The latest may be one of " + unreadable + ", which cannot be read. Give an id");
        }
      }
      return resolve(storage, id);
    }

    private List<StorageMetadata> list(StorageManager storage) throws IOException {
      return run == null ? storage.list() : Run.reader(storage, run).list();
    }

    /** A plan also names the checkpoints that a listing leaves out as unreadable. */
    private Set<String> unlisted(StorageManager storage, List<StorageMetadata> listed)
        throws IOException {
      Set<String> names = new TreeSet<>();
      storage.plan(RetentionPolicy.keepAll()).items().forEach(item -> names.add(item.name()));
      listed.forEach(checkpoint -> names.remove(checkpoint.storageId()));
      names.removeIf(name -> !covers(name));
      return names;
    }

    String noneIn(StorageManager storage) {
      return "There is no checkpoint" + (run == null ? "" : " of run " + run) + " in " + storage;
    }

    boolean covers(String id) {
      return run == null || StorageMetadata.builder(id).build().run().equals(Optional.of(run));
    }

    String resolve(StorageManager storage, String id) throws IOException {
      if (!id.equals(LATEST)) {
        return id;
      }
      List<StorageMetadata> listed = list(storage);
      // A slimmed copy or an average is the latest only where there is nothing else.
      boolean anyWhole = !listed.stream().allMatch(StorageMetadata::partial);
      List<StorageMetadata> all =
          listed.stream().filter(each -> !(anyWhole && each.partial())).toList();
      Set<String> runs = new TreeSet<>();
      all.forEach(checkpoint -> checkpoint.run().ifPresent(runs::add));
      boolean outsideRuns = all.stream().anyMatch(checkpoint -> checkpoint.run().isEmpty());
      if (all.isEmpty()) {
        throw new IOException(noneIn(storage));
      } else if (runs.size() > (outsideRuns ? 0 : 1)) {
        throw new IllegalArgumentException(
            "'latest' is ambiguous in " + storage + ". Give an id, or --run with one of " + runs);
      }
      checkNoneIsRefused(storage, listed);
      return all.get(all.size() - 1).storageId();
    }

    /**
     * A listing leaves out a checkpoint that the store refuses to read, which may well be whole and
     * the latest.
     */
    private void checkNoneIsRefused(StorageManager storage, List<StorageMetadata> listed)
        throws IOException {
      for (String name : unlisted(storage, listed)) {
        try {
          storage.checkpoint(name);
        } catch (CheckpointNotFoundException
            | CorruptCheckpointException
            | UnsupportedFormatException unusable) {
          // No permission would make it usable, and the listing has warned of it.
        }
      }
    }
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

  static Optional<StoreConfig> config(String store) throws IOException {
    StoreUri uri = StoreUri.parse(store);
    boolean isFile =
        uri.scheme().equals("file")
            && uri.path().matches("(?i).*\\.(yaml|yml|json)")
            && !Files.isDirectory(Path.of(uri.path()));
    return isFile ? Optional.of(StoreConfig.read(Path.of(uri.path()))) : Optional.empty();
  }

  /** Opens a store that may not exist yet. */
  StorageManager openOrCreate(String store) throws IOException {
    StorageOptions options = StorageOptions.defaults().withProgress(terminal());
    Optional<StoreConfig> config = config(store);
    return config.isPresent() ? config.get().open(options) : StorageManager.open(store, options);
  }

  /** Opens a store that must exist, so that a mistyped path does not pass for an empty store. */
  StorageManager open(String store) throws IOException {
    StoreUri uri = StoreUri.parse(config(store).map(StoreConfig::location).orElse(store));
    if (uri.scheme().equals("file") && Files.notExists(Path.of(uri.path()))) {
      throw new NoSuchFileException(uri.path());
    }
    return openOrCreate(store);
  }
}
