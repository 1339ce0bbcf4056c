package dev.cairn.internal.handover;

import dev.cairn.internal.commit.Completeness;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.WrittenTree;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * The files that another process has written for a run's save. A commit checks its files by itself.
 * This is for a program that lets the writer go on before the commit, as the Python client does.
 *
 * <pre>{@code
 * WrittenFiles.settle(staging.path(), script.pid()).checkComplete();
 * }</pre>
 */
public final class WrittenFiles {
  private final Path directory;
  private final Set<String> names;

  private WrittenFiles(Path directory, Set<String> names) {
    this.directory = directory;
    this.names = names;
  }

  /**
   * Replaces each link in a directory by a copy, so that the writer's next step cannot change it.
   *
   * @param writer the id of the process that wrote the files
   * @throws IllegalArgumentException if a name cannot be stored, or the writer has a file open
   */
  public static WrittenFiles settle(Path directory, long writer) throws IOException {
    return new WrittenFiles(
        directory,
        WrittenTree.settle(directory, writer).files().stream()
            .map(LocalTree.Source::name)
            .collect(Collectors.toUnmodifiableSet()));
  }

  /**
   * Checks the files as a whole checkpoint, as opposed to one rank's part.
   *
   * @throws IllegalArgumentException if there are none, or they show that some are missing
   */
  public void checkComplete() throws IOException {
    Completeness.checkNotEmpty(names);
    Completeness.checkDcp(names, name -> Files.newInputStream(LocalFiles.resolve(directory, name)));
  }

  /**
   * Returns a label's key, for a caller that wants to refuse a reserved one before the save begins.
   */
  public static String checkLabel(String key) {
    return Labels.checkKey(key);
  }

  /** Returns the files' names, as a checkpoint would have them. */
  public Set<String> names() {
    return names;
  }
}
