package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * A view of a backend in which every request goes through one function. A request shares no memory
 * with its caller, so the function may repeat it, or leave it running on another thread.
 */
public record InterceptedBackend(Backend backend, Interceptor interceptor) implements Backend {
  /** Carries out requests. */
  public interface Interceptor {
    <T> T call(String key, Io.Call<T> request) throws IOException;

    /** Carries out a request that may rightly take long. The probe is a quick one. */
    default <T> T callSlow(String key, Io.Call<T> request, Io.Call<?> probe) throws IOException {
      return call(key, request);
    }

    /** Carries out a removal, which is seldom worth waiting for. */
    default <T> T remove(String key, Io.Call<T> request) throws IOException {
      return call(key, request);
    }
  }

  private void run(String key, Io.Action request) throws IOException {
    interceptor.call(
        key,
        () -> {
          request.run();
          return true;
        });
  }

  @Override
  public String location() {
    return backend.location();
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    return new Writer(key, interceptor.call(key, () -> backend.write(key, size)));
  }

  @Override
  public BlobWriter write(String key, long size, Set<PosixFilePermission> mode) throws IOException {
    return new Writer(key, interceptor.call(key, () -> backend.write(key, size, mode)));
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    AtomicBoolean inDoubt = new AtomicBoolean();
    try {
      return interceptor.call(
          key,
          () -> {
            boolean earlier = inDoubt.getAndSet(true);
            try {
              return backend.createIfAbsent(key, content);
            } catch (WriteRefusedException e) {
              inDoubt.set(earlier);
              throw e;
            }
          });
    } catch (WriteRefusedException e) {
      // A refusal says nothing of an earlier try, which may still land.
      throw inDoubt.get() ? new IOException(e.getMessage(), e) : e;
    }
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    String directory = key.substring(0, key.lastIndexOf('/') + 1);
    return interceptor.callSlow(
        key, () -> backend.copy(source, key), () -> backend.names(directory));
  }

  @Override
  public Optional<List<String>> keys(String start, int limit) throws IOException {
    return interceptor.callSlow(
        start, () -> backend.keys(start, limit), () -> backend.names(Layout.WRITERS));
  }

  /** Reads the whole range at once, so it is for small blobs and manifests. */
  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    return interceptor.call(
        key,
        () -> {
          try (InputStream in = Channels.newInputStream(backend.read(key, offset, length))) {
            return Channels.newChannel(new ByteArrayInputStream(in.readAllBytes()));
          }
        });
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return interceptor.call(prefix, () -> backend.children(prefix));
  }

  @Override
  public List<String> names(String prefix) throws IOException {
    return interceptor.call(prefix, () -> backend.names(prefix));
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    return interceptor.call(prefix, () -> backend.walk(prefix));
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    List<String> copy = List.copyOf(keys);
    interceptor.remove(
        copy.isEmpty() ? "" : copy.get(0),
        () -> {
          backend.delete(copy);
          return true;
        });
  }

  @Override
  public void sync(String prefix) throws IOException {
    run(prefix, () -> backend.sync(prefix));
  }

  @Override
  public Optional<Path> localPath(String key) throws IOException {
    return interceptor.call(key, () -> backend.localPath(key));
  }

  @Override
  public List<PendingUpload> pendingUploads() throws IOException {
    return interceptor.call("", backend::pendingUploads);
  }

  @Override
  public Optional<String> kmsKey() {
    return backend.kmsKey();
  }

  @Override
  public Optional<String> kmsKeyOf(String key) throws IOException {
    return interceptor.call(key, () -> backend.kmsKeyOf(key));
  }

  @Override
  public void close() {}

  /**
   * Its requests cannot be repeated. Each holds the lock, so one that is left behind ends first.
   */
  private final class Writer implements BlobWriter {
    private final String key;
    private final BlobWriter out;
    private final PooledBuffer pooled = new PooledBuffer();

    Writer(String key, BlobWriter out) {
      this.key = key;
      this.out = out;
    }

    private void inTurn(Io.Action request) throws IOException {
      run(
          key,
          () -> {
            synchronized (this) {
              request.run();
            }
          });
    }

    @Override
    public void write(ByteBuffer bytes) throws IOException {
      while (bytes.hasRemaining()) {
        ByteBuffer copy = pooled.take(bytes.remaining());
        copy.put(0, bytes, bytes.position(), copy.limit());
        bytes.position(bytes.position() + copy.limit());
        inTurn(() -> out.write(copy));
      }
    }

    @Override
    public void finish(int crc32c) throws IOException {
      inTurn(() -> out.finish(crc32c));
    }

    @Override
    public void close() throws IOException {
      inTurn(
          () -> {
            try (pooled) {
              out.close();
            }
          });
    }
  }
}
