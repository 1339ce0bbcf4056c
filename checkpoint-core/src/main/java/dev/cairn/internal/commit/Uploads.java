package dev.cairn.internal.commit;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermission;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;

/** The files and directories that one process has sent, or is sending, to one checkpoint. */
public final class Uploads {
  /** A large file is parallel in itself and holds buffers, so only a few move at once. */
  private static final int LARGE_FILES_AT_ONCE = 4;

  /** A file to copy in from elsewhere, which is opened when its turn has come. */
  public record Incoming(
      String name,
      long size,
      int blockSize,
      Optional<Set<PosixFilePermission>> mode,
      Io.Call<ReadableByteChannel> source) {
    public Incoming(String name, long size, Io.Call<ReadableByteChannel> source) {
      this(name, size, StoredFile.BLOCK_SIZE, Optional.empty(), source);
    }

    static Incoming of(OpenCheckpoint source, StoredFile file) {
      return new Incoming(
          file.name(),
          file.size(),
          file.blockCount() > 1 ? file.blockSize() : StoredFile.BLOCK_SIZE,
          file.mode(),
          () -> source.newChannel(file, 0, file.size()));
    }
  }

  private final OpenStore store;
  private final String id;
  private final boolean shared;
  private final Map<String, FileUpload> files = new LinkedHashMap<>();
  final Set<String> directories = ConcurrentHashMap.newKeySet();
  final Divergence divergence = new Divergence();

  Uploads(OpenStore store, String id, boolean shared) {
    this.store = store;
    this.id = id;
    this.shared = shared;
  }

  synchronized FileUpload register(String name, long size, int blockSize) {
    Names.checkResource(name);
    Names.checkCount(files.size() + 1);
    FileUpload upload = new FileUpload(store, id, name, size, shared, blockSize);
    checkFree(name);
    files.put(name, upload);
    return upload;
  }

  synchronized void checkFree(String name) {
    if (name.endsWith("/") || files.containsKey(name)) {
      throw new IllegalArgumentException(
          "The name " + Names.quote(name) + " is a directory's, or is in " + id + " already");
    }
  }

  /** Frees a name under which nothing has been written. */
  synchronized void withdraw(String name) {
    files.remove(name);
  }

  void copyIn(LocalTree tree) throws IOException {
    Names.checkResources(tree.names());
    Function<LocalTree.Source, Incoming> incoming =
        file ->
            new Incoming(
                file.name(),
                file.size(),
                StoredFile.BLOCK_SIZE,
                file.mode(),
                () -> Files.newByteChannel(file.content()));
    copyIn(tree.directories(), tree.files().stream().map(incoming).toList(), divergence::watch);
  }

  /** Copies in files of another checkpoint, whose description goes with them. */
  public void copyIn(List<String> newDirectories, List<Incoming> incoming) throws IOException {
    copyIn(newDirectories, incoming, name -> Divergence.UNWATCHED);
  }

  private void copyIn(
      List<String> newDirectories,
      List<Incoming> incoming,
      Function<String, Consumer<ByteBuffer>> watchers)
      throws IOException {
    directories.addAll(newDirectories);
    // All are registered first, so that a failure part-way also fails the commit.
    Map<String, FileUpload> targets = new HashMap<>();
    incoming.forEach(
        file -> targets.put(file.name(), register(file.name(), file.size(), file.blockSize())));
    Progress progress = store.progress(id, incoming.stream().mapToLong(Incoming::size).sum());
    Io.Task<Incoming> copy =
        file ->
            requireNonNull(targets.get(file.name()))
                .withMode(file.mode())
                .watchedBy(watchers.apply(file.name()))
                .copy(file.source(), progress);
    Predicate<Incoming> large = file -> file.size() > StoredFile.BLOCK_SIZE;
    store
        .workers()
        .forEachFile(incoming.stream().filter(large.negate()).toList(), Incoming::size, copy);
    store.workers().forEach(incoming.stream().filter(large).toList(), LARGE_FILES_AT_ONCE, copy);
  }

  /** Returns the record of every file, or throws if one is open or has failed. */
  synchronized List<StoredFile> results() throws IOException {
    List<StoredFile> results = new ArrayList<>();
    for (FileUpload upload : files.values()) {
      results.add(upload.result());
    }
    return results;
  }

  /** Returns whether a write that has failed may still land. */
  synchronized boolean mayStillLand() throws IOException {
    for (FileUpload upload : files.values()) {
      if (upload.mayStillLand()) {
        return true;
      }
    }
    return false;
  }

  synchronized void abandon() throws IOException {
    for (FileUpload upload : files.values()) {
      upload.abandon();
    }
  }
}
