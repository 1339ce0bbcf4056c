package dev.cairn.internal.commit;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.io.WrittenTree;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.OpenStore;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The files and description that one process contributes to a checkpoint. It commits nothing. */
public final class DraftFiles implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(DraftFiles.class);

  private final OpenStore store;
  private final String id;
  private final boolean shared;
  private final StorageMetadata.Builder description;
  private final Uploads uploads;
  private final FileReuse reuse;
  private @Nullable DraftDirectory directory;
  private boolean ended;
  private volatile boolean nanIsMeant;

  /**
   * Starts with no files.
   *
   * @param shared whether other ranks write into the same checkpoint
   */
  public DraftFiles(OpenStore store, StorageMetadata description, boolean shared) {
    this.store = store;
    this.id = description.storageId();
    this.shared = shared;
    this.description = description.toBuilder();
    this.uploads = new Uploads(store, id, shared);
    this.reuse = new FileReuse(store, id, uploads);
  }

  public String id() {
    return id;
  }

  public Uploads uploads() {
    return uploads;
  }

  public FileReuse reuse() {
    return reuse;
  }

  public void reuse(String sourceId, String name) throws IOException {
    checkOpen();
    reuse.take(sourceId, name);
  }

  /** Leaves it to the writer to say whether the weights have diverged. */
  public void allowNan() {
    nanIsMeant = true;
  }

  /** Returns what has been said of the checkpoint so far. */
  public synchronized StorageMetadata description() {
    return description.build();
  }

  public synchronized Path path() throws IOException {
    checkOpen();
    if (directory == null) {
      directory = new DraftDirectory(store, id, shared);
    }
    return directory.path;
  }

  synchronized boolean isWrittenInPlace() {
    return directory != null && directory.isInStore();
  }

  /** Opens a new file of this size, or of -1 if that is unknown. */
  public WritableByteChannel open(String name, long size, int blockSize) throws IOException {
    FileUpload upload;
    synchronized (this) {
      checkOpen();
      upload = uploads.register(name, size, blockSize);
    }
    return upload.watchedBy(uploads.divergence.watch(name)).open();
  }

  public void addAll(Path source) throws IOException {
    checkOpen();
    LocalFiles.refuseUri(source.toString());
    Optional<Path> own = store.backend().localPath(Layout.directory(id));
    try {
      if (own.isPresent() && own.get().toRealPath().startsWith(source.toRealPath())) {
        throw new IllegalArgumentException("The store " + store.location() + " lies inside it");
      }
      uploads.copyIn(
          StagingDirectory.isHeld(source)
              ? WrittenTree.settle(source, ProcessHandle.current().pid())
              : LocalTree.scan(source));
    } catch (IllegalArgumentException | FileSystemException e) {
      throw new IOException("Cannot store " + source + ": " + LocalFiles.reason(e), e);
    }
  }

  public synchronized void describe(Consumer<StorageMetadata.Builder> change) {
    checkOpen();
    change.accept(description);
  }

  private synchronized void checkOpen() {
    if (ended) {
      throw new IllegalStateException(store.describe(id) + " is committed or discarded already");
    }
  }

  /**
   * Makes every file durable in the store, and returns the record of them.
   *
   * @throws IllegalArgumentException if the names break the format's rules
   */
  public Manifest seal(String nonce) throws IOException {
    DraftDirectory local;
    synchronized (this) {
      checkOpen();
      ended = true;
      local = directory;
    }
    List<StoredFile> files =
        local == null ? uploads.results() : local.seal(uploads, reuse.waiting());
    reuse.place(shared);
    uploads
        .divergence
        .among(files.stream().map(StoredFile::name).toList())
        .ifPresent(this::markDiverged);
    Manifest manifest = Manifest.of(nonce, description.build(), uploads.directories, files);
    for (String name : uploads.directories) {
      Optional<Path> inStore = store.backend().localPath(Layout.file(id, name));
      if (inStore.isPresent()) {
        Files.createDirectories(inStore.get());
      }
    }
    store.backend().sync(Layout.directory(id));
    return manifest;
  }

  private void markDiverged(String where) {
    if (!nanIsMeant && !description.build().diverged()) {
      log.warn(
          "{} has a NaN, so {} is marked as diverged. A resume will pass over it",
          where,
          store.describe(id));
      description.label(Labels.DIVERGED, "true");
    }
  }

  /** Ends any stream that is still open, and removes a directory that is not the files' place. */
  @Override
  public synchronized void close() throws IOException {
    ended = true;
    try (Closeable unused = directory) {
      directory = null;
      uploads.abandon();
      reuse.clear();
    }
  }
}
