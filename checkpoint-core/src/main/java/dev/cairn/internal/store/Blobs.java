package dev.cairn.internal.store;

import dev.cairn.internal.format.Limits;
import dev.cairn.internal.request.Backoff;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.WriteRefusedException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.SequenceInputStream;
import java.nio.channels.Channels;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.util.Arrays;
import java.util.List;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeSet;
import java.util.function.Predicate;

/** Reads, creates and removes whole blobs, and settles the replies that leave doubt. */
public record Blobs(Backend backend) {
  private static final int SETTLE_ATTEMPTS = 4;
  private static final int USUAL_BYTES = 4 << 20;

  public Optional<byte[]> readSmall(String key) throws IOException {
    return read(key, Limits.SMALL_BLOB_BYTES);
  }

  /**
   * Returns a blob, or its first {@code limit + 1} bytes, so that the caller can see the excess.
   */
  public Optional<byte[]> read(String key, int limit) throws IOException {
    try (InputStream in = Channels.newInputStream(backend.read(key, 0, limit + 1L))) {
      return Optional.of(in.readAllBytes());
    } catch (NoSuchFileException | FileSystemLoopException e) {
      return Optional.empty();
    }
  }

  /**
   * Returns a blob whose limit is too large to read up to. Only an unusually large one takes a
   * second request.
   *
   * @throws TooLargeException if it is over the limit
   */
  public Optional<byte[]> readLarge(String key, int limit) throws IOException {
    try (InputStream in = Channels.newInputStream(backend.read(key, 0, limit + 1L))) {
      byte[] start = in.readNBytes(USUAL_BYTES);
      if (start.length < USUAL_BYTES) {
        return Optional.of(start);
      }
      try (InputStream beyond = Channels.newInputStream(backend.read(key, limit, 1))) {
        if (beyond.read() >= 0) {
          throw new TooLargeException(start, limit);
        }
      }
      return Optional.of(
          new SequenceInputStream(new ByteArrayInputStream(start), in).readAllBytes());
    } catch (NoSuchFileException | FileSystemLoopException e) {
      return Optional.empty();
    }
  }

  /** A blob is over its limit, and only its start was read. */
  public static final class TooLargeException extends IllegalArgumentException {
    private static final long serialVersionUID = 1L;

    final byte[] start;

    TooLargeException(byte[] start, int limit) {
      super("It is over the limit of " + limit + " bytes");
      this.start = start;
    }
  }

  /**
   * Creates a blob and returns whether it now holds this content. An ambiguous reply is settled by
   * asking again, because a mere read cannot rule out that the first request is still on its way.
   *
   * @throws WriteRefusedException if it certainly was not created
   * @throws IOException if that could not be settled
   */
  public boolean create(String key, byte[] content) throws IOException {
    IOException ambiguous = null;
    for (int attempt = 0; attempt < SETTLE_ATTEMPTS; attempt++) {
      if (attempt > 1) {
        Backoff.pause(attempt + 1);
      }
      try {
        if (backend.createIfAbsent(key, content)) {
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
        backend.sync(key.substring(0, key.lastIndexOf('/') + 1));
        return true;
      }
    } catch (IOException e) {
      if (!e.equals(ambiguous)) {
        ambiguous.addSuppressed(e);
      }
    }
    return false;
  }

  public List<String> keysUnder(String prefix) throws IOException {
    return backend.walk(prefix).stream().map(BlobInfo::key).toList();
  }

  /**
   * Lists what is worth copying. Some tools leave an empty blob with the name of each directory.
   */
  public List<BlobInfo> withoutPlaceholders(String prefix) throws IOException {
    List<BlobInfo> blobs = backend.walk(prefix);
    NavigableSet<String> keys = new TreeSet<>(blobs.stream().map(BlobInfo::key).toList());
    Predicate<String> isDirectory =
        key -> Objects.requireNonNullElse(keys.ceiling(key + "/"), "").startsWith(key + "/");
    return blobs.stream().filter(blob -> blob.size() > 0 || !isDirectory.test(blob.key())).toList();
  }

  public void delete(String key) throws IOException {
    backend.delete(List.of(key));
  }

  public void deleteUnder(String prefix) throws IOException {
    backend.delete(keysUnder(prefix));
  }
}
