package dev.cairn.internal.commit;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.io.WrittenTree;
import dev.cairn.internal.store.OpenStore;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The directory in which a caller writes a draft's files: in the store itself, or staged. */
final class DraftDirectory implements Closeable {
  private final OpenStore store;
  private final String id;
  private final boolean shared;
  private final @Nullable StagingDirectory staging;
  final Path path;

  DraftDirectory(OpenStore store, String id, boolean shared) throws IOException {
    this.store = store;
    this.id = id;
    this.shared = shared;
    // Ranks get a directory each, or one could overwrite another's file unnoticed.
    String prefix = shared ? Layout.scratch(id) : Layout.files(id);
    Optional<Path> inStore = store.backend().localPath(prefix);
    staging = inStore.isPresent() ? null : store.openStaging();
    path = staging != null ? staging.path() : Files.createDirectories(inStore.orElseThrow());
  }

  boolean isInStore() {
    return staging == null;
  }

  /**
   * Makes the directory's files durable in their places, and returns them and the streamed ones.
   *
   * @param links those of the streamed ones that are not in their places yet
   */
  List<StoredFile> seal(Uploads uploads, List<StoredFile> links) throws IOException {
    List<StoredFile> streamed = uploads.results();
    if (staging != null) {
      staging.checkHeld();
    }
    LocalTree tree = WrittenTree.settle(path, ProcessHandle.current().pid());
    if (staging != null) {
      uploads.copyIn(tree);
      return uploads.results();
    }
    uploads.directories.addAll(tree.directories());
    List<StoredFile> found =
        InPlaceFiles.seal(store, tree, uploads.divergence, store.progress(id, tree.totalBytes()));
    if (shared) {
      store.workers().forEach(tree.files(), this::moveIn);
      found.addAll(streamed);
    } else {
      streamed.removeAll(Set.copyOf(links));
      checkUnchanged(streamed, found);
      // Their records have the modes of their sources.
      Set<String> names = streamed.stream().map(StoredFile::name).collect(Collectors.toSet());
      found.removeIf(file -> names.contains(file.name()));
      found.addAll(streamed);
      found.addAll(links);
    }
    return found;
  }

  /** The streamed files lie in this directory too, and were checksummed as they were written. */
  private void checkUnchanged(List<StoredFile> streamed, List<StoredFile> found)
      throws IOException {
    Map<String, StoredFile> byName =
        found.stream().collect(Collectors.toMap(StoredFile::name, file -> file));
    for (StoredFile file : streamed) {
      StoredFile now = byName.get(file.name());
      if (now == null || !now.sameContent(file)) {
        throw new IOException(
            "Cannot commit %s: %s was changed or removed after it was streamed"
                .formatted(store.describe(id), file.name()));
      }
    }
  }

  /**
   * Moves a synced file from this rank's directory to its place, unless another rank's is there.
   */
  private void moveIn(LocalTree.Source file) throws IOException {
    Path target = store.backend().localPath(Layout.file(id, file.name())).orElseThrow();
    Files.createDirectories(requireNonNull(target.getParent()));
    try {
      Files.move(file.path(), target);
    } catch (FileAlreadyExistsException e) {
      return;
    } catch (FileSystemException e) {
      // Some mounts cannot rename. On one that is failing instead, the copy fails too.
      new FileUpload(store, id, file.name(), file.size(), true)
          .withMode(file.mode())
          .copy(() -> Files.newByteChannel(file.path()), Progress.NONE);
    }
  }

  @Override
  public void close() throws IOException {
    if (staging != null) {
      staging.close();
    } else if (shared) {
      LocalTree.delete(path);
    }
  }
}
