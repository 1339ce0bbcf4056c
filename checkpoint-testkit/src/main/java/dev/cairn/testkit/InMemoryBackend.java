package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Transfers;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * A backend in memory that behaves like an object store, and is strict where real ones are lenient.
 * It refuses malformed keys, overwrites and wrong checksums, lists in no useful order, gives short
 * reads, and counts the handles that were never closed.
 */
public final class InMemoryBackend implements Backend {
  private static final int MAX_READ = 100_003;

  private record Blob(ByteBuffer content, Instant modified) {}

  private final NavigableMap<String, Blob> blobs = new TreeMap<>();
  private final String location = "memory://" + UUID.randomUUID();
  private final AtomicInteger openHandles = new AtomicInteger();

  /** Creates an empty root. */
  public InMemoryBackend() {}

  /** Returns how many readers and writers are open. */
  public int openHandles() {
    return openHandles.get();
  }

  @Override
  public String location() {
    return location;
  }

  @Override
  public BlobWriter write(String key, long size) {
    checkKey(key);
    ByteArrayOutputStream content = new ByteArrayOutputStream();
    Handle handle = new Handle();
    return new BlobWriter() {
      @Override
      public void write(ByteBuffer bytes) throws IOException {
        handle.checkOpen();
        byte[] copy = new byte[bytes.remaining()];
        bytes.get(copy);
        content.writeBytes(copy);
      }

      @Override
      public void finish(int crc32c) throws IOException {
        handle.checkOpen();
        byte[] bytes = content.toByteArray();
        if ((size >= 0 && size != bytes.length)
            || Transfers.crc32c(ByteBuffer.wrap(bytes)) != crc32c) {
          throw new IOException(key + " does not have the size or the CRC32C that was announced");
        } else if (!createIfAbsent(key, bytes)) {
          throw new FileAlreadyExistsException(key);
        }
      }

      @Override
      public void close() {
        handle.close();
      }
    };
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    Blob blob;
    synchronized (this) {
      blob = blobs.get(checkKey(source.key()));
    }
    if (blob == null) {
      return false;
    } else if (blob.content().limit() != source.size()
        || Transfers.crc32c(blob.content()) != source.crc32c()) {
      source.verify();
      return false;
    } else if (!createIfAbsent(key, blob.content().array())) {
      throw new FileAlreadyExistsException(key);
    }
    return true;
  }

  @Override
  public synchronized Optional<List<String>> keys(String start, int limit) {
    Set<String> keys =
        blobs.subMap(start, true, start + Character.MAX_VALUE, false).descendingKeySet();
    return keys.size() > limit ? Optional.empty() : Optional.of(List.copyOf(keys));
  }

  @Override
  public synchronized boolean createIfAbsent(String key, byte[] content) {
    return blobs.putIfAbsent(
            checkKey(key), new Blob(ByteBuffer.wrap(content.clone()), Instant.now()))
        == null;
  }

  @Override
  public synchronized ReadableByteChannel read(String key, long offset, long length)
      throws IOException {
    Blob blob = blobs.get(checkKey(key));
    if (offset < 0 || length < 1) {
      throw new IllegalArgumentException("Bad range for " + key + ": " + offset + ", " + length);
    } else if (blob == null) {
      throw new NoSuchFileException(key);
    }
    int size = blob.content().limit();
    int start = (int) Math.min(offset, size);
    ByteBuffer rest = blob.content().slice(start, (int) Math.min(length, size - start));
    Handle handle = new Handle();
    return new ReadableByteChannel() {
      @Override
      public int read(ByteBuffer target) throws IOException {
        handle.checkOpen();
        if (!rest.hasRemaining()) {
          return -1;
        }
        int count = Math.min(MAX_READ, Math.min(rest.remaining(), target.remaining()));
        target.put(rest.slice(rest.position(), count));
        rest.position(rest.position() + count);
        return count;
      }

      @Override
      public boolean isOpen() {
        return handle.open.get();
      }

      @Override
      public void close() {
        handle.close();
      }
    };
  }

  @Override
  public synchronized List<String> children(String prefix) {
    checkPrefix(prefix);
    List<String> names = new ArrayList<>();
    for (String key = blobs.lowerKey(prefix + Character.MAX_VALUE);
        key != null && key.startsWith(prefix); ) {
      int end =
          key.indexOf('/', prefix.length()) < 0
              ? key.length()
              : key.indexOf('/', prefix.length()) + 1;
      names.add(key.substring(prefix.length(), end));
      key = blobs.lowerKey(key.substring(0, end));
    }
    return names;
  }

  private static void checkPrefix(String prefix) {
    if (!prefix.isEmpty() && !prefix.endsWith("/")) {
      throw new IllegalArgumentException("A prefix must end in '/': " + prefix);
    }
  }

  @Override
  public synchronized List<BlobInfo> walk(String prefix) {
    checkPrefix(prefix);
    List<BlobInfo> found = new ArrayList<>();
    blobs
        .subMap(prefix, true, prefix + Character.MAX_VALUE, false)
        .descendingMap()
        .forEach(
            (key, blob) -> found.add(new BlobInfo(key, blob.content().limit(), blob.modified())));
    return found;
  }

  @Override
  public synchronized void delete(Collection<String> keys) {
    keys.forEach(key -> blobs.remove(checkKey(key)));
  }

  /** Does nothing, so that a test can open the same root again, as a restarted job would. */
  @Override
  public void close() {}

  private static String checkKey(String key) {
    for (String segment : key.split("/", -1)) {
      if (segment.isEmpty() || segment.equals(".") || segment.equals("..")) {
        throw new IllegalArgumentException("Malformed key: " + key);
      }
    }
    return key;
  }

  private final class Handle {
    private final AtomicBoolean open = new AtomicBoolean(true);

    Handle() {
      openHandles.incrementAndGet();
    }

    void checkOpen() throws ClosedChannelException {
      if (!open.get()) {
        throw new ClosedChannelException();
      }
    }

    void close() {
      if (open.getAndSet(false)) {
        openHandles.decrementAndGet();
      }
    }
  }
}
