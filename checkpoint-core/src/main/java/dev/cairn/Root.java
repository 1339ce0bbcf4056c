package dev.cairn;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An open store: its backend, threads and options, and the handling of small blobs. */
final class Root implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Root.class);
  private static final int SETTLE_ATTEMPTS = 4;

  private final Backend backend;
  private final StorageOptions options;
  private final Workers workers;
  private volatile boolean closed;

  Root(Backend backend, StorageOptions options) {
    this.backend = backend;
    this.options = options;
    this.workers = new Workers(backend.parallelism());
  }

  Backend backend() {
    if (closed) {
      throw new IllegalStateException("The StorageManager for " + location() + " is closed");
    }
    return backend;
  }

  StorageOptions options() {
    return options;
  }

  Workers workers() {
    return workers;
  }

  String location() {
    return backend.location();
  }

  String describe(String key) {
    return location() + "/" + key;
  }

  static String newNonce() {
    return UUID.randomUUID().toString();
  }

  Optional<byte[]> readSmall(String key) throws IOException {
    return read(key, Limits.SMALL_BLOB_BYTES);
  }

  /**
   * Returns a blob, or its first {@code limit + 1} bytes, so that the caller can see the excess.
   */
  Optional<byte[]> read(String key, int limit) throws IOException {
    try (InputStream in = Channels.newInputStream(backend().read(key, 0, limit + 1L))) {
      return Optional.of(in.readAllBytes());
    } catch (NoSuchFileException | FileSystemLoopException e) {
      return Optional.empty();
    }
  }

  /**
   * Creates a blob and returns whether it now holds this content. An ambiguous reply is settled by
   * asking again, because a mere read cannot rule out that the first request is still on its way.
   *
   * @throws WriteRefusedException if it certainly was not created
   * @throws IOException if that could not be settled
   */
  boolean create(String key, byte[] content) throws IOException {
    IOException ambiguous = null;
    for (int attempt = 0; attempt < SETTLE_ATTEMPTS; attempt++) {
      if (attempt > 1) {
        Workers.pause(10L << attempt);
      }
      try {
        if (backend().createIfAbsent(key, content)) {
          return true;
        }
      } catch (IOException e) {
        if (e instanceof WriteRefusedException && ambiguous == null) {
          throw e;
        }
        ambiguous = Objects.requireNonNullElse(ambiguous, e);
        continue;
      }
      try {
        Optional<byte[]> winner = read(key, content.length);
        if (winner.isPresent()) {
          return Arrays.equals(winner.get(), content);
        }
      } catch (IOException e) {
        ambiguous = Objects.requireNonNullElse(ambiguous, e);
      }
    }
    if (ambiguous == null) {
      // Taken every time, and gone again every time: others are busy with this key.
      return false;
    }
    if (hasLanded(key, content, ambiguous)) {
      return true;
    }
    throw ambiguous;
  }

  private boolean hasLanded(String key, byte[] content, IOException ambiguous) {
    try {
      if (read(key, content.length).filter(found -> Arrays.equals(found, content)).isPresent()) {
        backend().sync(key.substring(0, key.lastIndexOf('/') + 1));
        return true;
      }
    } catch (IOException e) {
      if (!e.equals(ambiguous)) {
        ambiguous.addSuppressed(e);
      }
    }
    return false;
  }

  /** Listing uploads takes a permission of its own, and debris must go even without it. */
  List<PendingUpload> pendingUploads() throws IOException {
    try {
      return backend().pendingUploads();
    } catch (AccessDeniedException e) {
      log.warn("Abandoned uploads are left as they are: {}", e.getMessage());
      return List.of();
    }
  }

  List<String> keysUnder(String prefix) throws IOException {
    return backend().walk(prefix).stream().map(BlobInfo::key).toList();
  }

  void delete(String key) throws IOException {
    backend().delete(List.of(key));
  }

  /** A removal that nothing depends on. */
  interface Tidying {
    void run() throws IOException;
  }

  /** Only logs a failure, which must not undo what has succeeded, or set one rank apart. */
  void tidy(String place, Tidying tidying) {
    try {
      tidying.run();
    } catch (IOException e) {
      log.warn("Cannot tidy up {}: {}", describe(place), LocalFiles.reason(e));
    }
  }

  void deleteUnder(String prefix) throws IOException {
    backend().delete(keysUnder(prefix));
  }

  @Override
  public void close() throws IOException {
    if (!closed) {
      closed = true;
      workers.close();
      backend.close();
    }
  }
}
