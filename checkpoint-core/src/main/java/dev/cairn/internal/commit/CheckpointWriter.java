package dev.cairn.internal.commit;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Writes one checkpoint under a reserved id, and either commits it or discards it. */
public final class CheckpointWriter implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(CheckpointWriter.class);

  private final OpenStore store;
  private final PendingCommit pending;
  private final DraftFiles files;
  private boolean committed;
  private boolean closed;

  public CheckpointWriter(
      OpenStore store, PendingCommit pending, StorageMetadata description, boolean shared) {
    this.store = store;
    this.pending = pending;
    this.files = new DraftFiles(store, description, shared);
  }

  public DraftFiles files() {
    return files;
  }

  /**
   * Makes the files durable and publishes them.
   *
   * @param complete a last check once the files are durable, which may complete the manifest
   */
  public StorageMetadata commit(Io.Mapping<Manifest, Manifest> complete) throws IOException {
    return commit(complete, ManifestJson::encode);
  }

  /** Commits as {@link #commit(Io.Mapping)} does, with the manifest's bytes from elsewhere. */
  public synchronized StorageMetadata commit(
      Io.Mapping<Manifest, Manifest> complete, Function<Manifest, byte[]> encode)
      throws IOException {
    Manifest manifest;
    byte[] json;
    try {
      manifest = complete.apply(files.seal(pending.nonce()));
      json = encode.apply(manifest);
    } catch (IllegalArgumentException | FileSystemException e) {
      throw new IOException(
          "Cannot commit " + store.describe(files.id()) + ": " + LocalFiles.reason(e), e);
    }
    pending.commit(json);
    committed = true;
    return manifest.metadata();
  }

  /**
   * Files that were refused as unfinished may still be written. The mark keeps them recognisable.
   */
  public void refused() {
    if (files.isWrittenInPlace()) {
      pending.keepMarkOnDiscard();
    }
  }

  /** Discards everything, unless the checkpoint was committed or may have been. */
  @Override
  public synchronized void close() throws IOException {
    if (!closed) {
      closed = true;
      Workers.despiteInterrupt(this::cleanUp);
    }
  }

  private void cleanUp() throws IOException {
    try (Closeable unused = () -> pending.discard(files.uploads().mayStillLand())) {
      files.close();
    } catch (IOException e) {
      if (!committed) {
        throw e;
      }
      log.warn("Cannot clean up after committing {}: {}", files.id(), LocalFiles.reason(e));
    }
  }
}
