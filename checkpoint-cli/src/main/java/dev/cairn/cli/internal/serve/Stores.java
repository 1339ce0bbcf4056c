package dev.cairn.cli.internal.serve;

import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Reads a script's stores, policies and ids as the commands read them. */
public interface Stores {
  /** What a subcommand has printed for a script, and for a person, and its first failure. */
  record Output(String result, String notes, @Nullable Exception failure) {}

  Output run(List<String> arguments);

  /** Throws unless a run exists, and names those that do. */
  void checkRun(StorageManager storage, String run) throws IOException;

  /** Opens a store that must exist. */
  StorageManager toRead(String store) throws IOException;

  /** Opens a store that may not exist yet. */
  StorageManager toWrite(String store, @Nullable Path policy) throws IOException;

  Optional<RetentionPolicy> retention(String store, @Nullable Path policy) throws IOException;

  /** Restores what an id, a step, {@code latest} or {@code best} stands for. */
  RestoreScope restore(
      StorageManager storage,
      String id,
      @Nullable String run,
      @Nullable String metric,
      RetentionPolicy.@Nullable Mode mode)
      throws IOException;
}
