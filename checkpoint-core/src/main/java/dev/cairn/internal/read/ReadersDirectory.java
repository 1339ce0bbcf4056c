package dev.cairn.internal.read;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A checkpoint's files, verified, in a temporary directory that belongs to one reader. */
public final class ReadersDirectory implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(ReadersDirectory.class);

  private final LinkedFiles links;
  private final StagingDirectory directory;

  private ReadersDirectory(LinkedFiles links, StagingDirectory directory) {
    this.links = links;
    this.directory = directory;
  }

  /** Links the large files where that works, and copies the rest. */
  public static ReadersDirectory of(OpenCheckpoint checkpoint, Predicate<String> include)
      throws IOException {
    OpenStore store = checkpoint.store();
    Optional<Path> inStore = store.backend().localPath(Layout.READERS);
    List<StoredFile> large =
        inStore.isEmpty()
            ? List.of()
            : checkpoint.files(include).stream().filter(LinkedFiles::isWorthALink).toList();
    LinkedFiles links = new LinkedFiles(checkpoint);
    StagingDirectory directory =
        inStore.isEmpty() ? store.openStaging() : place(store, inStore.get(), links, large);
    try {
      if (!large.isEmpty() && links.has(large.get(0))) {
        store
            .workers()
            .forEach(large.subList(1, large.size()), file -> links.link(file, directory.path()));
      }
      BlockReader reader = checkpoint.reader();
      reader.verify(reader.spans(large.stream().filter(links::has).toList()));
      new DirectoryRestore(checkpoint, include)
          .fetch(
              directory.path(),
              checkpoint.files(include).stream().filter(file -> !links.has(file)).toList());
      return new ReadersDirectory(links, directory);
    } catch (Throwable e) {
      try (directory) {
        throw e;
      }
    }
  }

  /** A link cannot leave its filesystem, so the directory lies in the store if it has to. */
  private static StagingDirectory place(
      OpenStore store, Path inStore, LinkedFiles links, List<StoredFile> large) throws IOException {
    List<Io.Call<StagingDirectory>> places =
        List.of(store::openStaging, () -> StagingDirectory.openShared(inStore));
    for (Io.Call<StagingDirectory> place : places) {
      StagingDirectory directory = null;
      try {
        directory = place.call();
        if (large.isEmpty() || links.link(large.get(0), directory.path())) {
          return directory;
        }
      } catch (IOException e) {
        log.debug("Cannot make a directory for links to {}", store.location(), e);
      }
      if (directory != null) {
        directory.close();
      }
    }
    return store.openStaging();
  }

  public Path path() {
    return directory.path();
  }

  @Override
  public void close() throws IOException {
    try (directory) {
      links.checkUnchanged();
    }
  }
}
