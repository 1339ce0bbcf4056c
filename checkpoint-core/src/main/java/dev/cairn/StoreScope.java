package dev.cairn;

import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileSystemException;
import java.nio.file.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes one checkpoint, all or nothing. Use it in a try-with-resources statement, and end the body
 * with {@link #commit}: {@link #close} cannot see an exception, so it never publishes anything.
 */
public final class StoreScope implements Draft, Closeable {
  private static final Logger log = LoggerFactory.getLogger(StoreScope.class);

  /** A last check once the files are durable, which may complete the manifest. */
  interface BeforeCommit {
    Manifest apply(Manifest manifest) throws IOException;
  }

  private final Root root;
  private final Reservation reservation;
  private final DraftFiles files;
  private boolean committed;
  private boolean closed;

  StoreScope(Root root, Reservation reservation, StorageMetadata description, boolean shared) {
    this.root = root;
    this.reservation = reservation;
    this.files = new DraftFiles(root, description, shared);
  }

  DraftFiles files() {
    return files;
  }

  @Override
  public String storageId() {
    return reservation.id();
  }

  @Override
  public Path path() throws IOException {
    return files.path();
  }

  @Override
  public WritableByteChannel newChannel(String name) throws IOException {
    return files.newChannel(name);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size) throws IOException {
    return files.newChannel(name, size);
  }

  @Override
  public StoreScope write(String name, byte[] content) throws IOException {
    files.write(name, content);
    return this;
  }

  @Override
  public StoreScope addAll(Path directory) throws IOException {
    files.addAll(directory);
    return this;
  }

  @Override
  public StoreScope label(String key, String value) {
    files.label(key, value);
    return this;
  }

  @Override
  public StoreScope metric(String name, double value) {
    files.metric(name, value);
    return this;
  }

  @Override
  public StoreScope framework(String framework) {
    files.framework(framework);
    return this;
  }

  @Override
  public StoreScope format(String format) {
    files.format(format);
    return this;
  }

  /** Sets the training step, which is not negative. */
  public StoreScope step(long step) {
    files.describe(builder -> builder.step(step));
    return this;
  }

  /**
   * Makes every file durable and then publishes the checkpoint in one step. It can be tried once.
   *
   * @throws CommitUnknownException if the store's answer was lost and could not be recovered
   * @throws IOException in any other case, nothing was committed and {@link #close} frees the space
   */
  public StorageMetadata commit() throws IOException {
    return commit(this::stamp);
  }

  Manifest stamp(Manifest manifest) {
    StorageMetadata stamped =
        manifest.metadata().toBuilder().createdAt(root.options().now()).build();
    return new Manifest(manifest.nonce(), stamped, manifest.files());
  }

  synchronized StorageMetadata commit(BeforeCommit beforeCommit) throws IOException {
    Manifest manifest;
    byte[] json;
    try {
      manifest = beforeCommit.apply(files.seal(reservation.nonce()));
      json = ManifestJson.encode(manifest);
    } catch (IllegalArgumentException | FileSystemException e) {
      throw new IOException(
          "Cannot commit " + root.describe(storageId()) + ": " + LocalFiles.reason(e), e);
    }
    reservation.commit(json);
    committed = true;
    return manifest.metadata();
  }

  /** Discards everything, unless the checkpoint was committed or may have been. */
  @Override
  public synchronized void close() throws IOException {
    if (closed) {
      return;
    }
    closed = true;
    // An interrupt would close every channel that the clean-up opens.
    boolean interrupted = Thread.interrupted();
    try (Closeable unused = reservation::discard) {
      files.release();
    } catch (IOException e) {
      if (!committed) {
        throw e;
      }
      log.warn("Cannot clean up after committing {}: {}", storageId(), LocalFiles.reason(e));
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }
}
