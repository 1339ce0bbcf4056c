package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.ByteArrayInputStream;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * One process's unreliable view of a backend. Faults come from rules, and from a seed.
 *
 * <pre>{@code
 * FaultyBackend faulty = FaultyBackend.over(backend)
 *     .once(op -> op.key().endsWith("manifest.json"), Fault.LOSE_REPLY);
 * StorageManager storage = StorageManager.of(faulty);
 * }</pre>
 *
 * <p>Closing it leaves the backend open, so that the next "process" can have a view of its own.
 */
public final class FaultyBackend implements Backend {
  /**
   * What an operation does. A blob's write or copy is two operations, and each deleted key is one.
   */
  public enum Kind {
    /** The start of a blob. */
    WRITE,
    /** The completion of a blob. */
    FINISH,
    /** A create-if-absent. */
    CREATE,
    /** The opening of a range. */
    READ,
    /** A listing of any kind. */
    LIST,
    /** The removal of one key. */
    DELETE,
    /** A sync. */
    SYNC
  }

  /** What goes wrong. */
  public enum Fault {
    /** The operation throws, and has no effect. */
    FAIL,
    /** The operation is refused for certain, as by a full disk or a missing permission. */
    REFUSE,
    /** The operation takes effect, and then throws. */
    LOSE_REPLY,
    /** The operation waits for {@link #release}, and then goes on. */
    STALL,
    /** A read has one bit flipped. Other operations are not affected. */
    CORRUPT,
    /** The process dies: this operation and every later one throw, and have no effect. */
    CRASH
  }

  /**
   * One operation.
   *
   * @param number its place among this view's operations, from 1
   * @param kind what it does
   * @param key its key or prefix
   */
  public record Operation(long number, Kind kind, String key) {}

  /** Runs before an operation, on its thread, to let another actor go first. */
  @FunctionalInterface
  public interface Hook {
    /** Does the other actor's work. If it throws, so does the operation. */
    void run() throws IOException;
  }

  private static final long MAX_STALL_SECONDS = 60;

  private record Rule(Predicate<Operation> when, boolean once, @Nullable Fault fault, Hook hook) {}

  private interface Call<T> {
    T run(boolean corrupt) throws IOException;
  }

  private final Backend backend;
  private final List<Rule> rules = new ArrayList<>();
  private final List<Operation> history = new ArrayList<>();
  private final CountDownLatch stalled = new CountDownLatch(1);
  private final CountDownLatch released = new CountDownLatch(1);
  private volatile boolean crashed;
  private volatile boolean serial;
  private volatile boolean unchecked;

  private FaultyBackend(Backend backend) {
    this.backend = backend;
  }

  /** Returns a view with no faults yet. */
  public static FaultyBackend over(Backend backend) {
    return new FaultyBackend(backend);
  }

  /** Injects a fault into the next operation that matches. */
  public FaultyBackend once(Predicate<Operation> when, Fault fault) {
    return add(new Rule(when, true, fault, () -> {}));
  }

  /** Injects a fault into every operation that matches. */
  public FaultyBackend always(Predicate<Operation> when, Fault fault) {
    return add(new Rule(when, false, fault, () -> {}));
  }

  /** Crashes at the operation with this number. See {@link #serial} for a repeatable order. */
  public FaultyBackend crashAt(long operation) {
    return once(op -> op.number() == operation, Fault.CRASH);
  }

  /** Injects a fault into each operation with some probability, the same way for the same seed. */
  public FaultyBackend randomly(long seed, double probability, Fault fault) {
    SplittableRandom random = new SplittableRandom(seed);
    return always(op -> random.nextDouble() < probability, fault);
  }

  /** Runs a hook just before the next operation that matches, which makes a race repeatable. */
  public FaultyBackend before(Predicate<Operation> when, Hook hook) {
    return add(new Rule(when, true, null, hook));
  }

  /**
   * Makes a manager opened after this call work on one thread, so that operations keep an order.
   */
  public FaultyBackend serial() {
    serial = true;
    return this;
  }

  private synchronized FaultyBackend add(Rule rule) {
    rules.add(rule);
    return this;
  }

  /** Removes all rules. A crashed view stays crashed, until its {@link #restart}. */
  public synchronized void heal() {
    rules.clear();
  }

  /**
   * Ends a crash and removes all rules, so that the job can be started again on the same manager.
   * Close the crashed job's run first, or a save that it has left running would go on too.
   */
  public synchronized void restart() {
    heal();
    crashed = false;
  }

  /** Makes a crash an unchecked exception, which a run that tolerates outages does not wait out. */
  FaultyBackend withoutRetries() {
    unchecked = true;
    return this;
  }

  /** Waits until an operation has stalled. */
  public void awaitStall() throws IOException {
    await(stalled);
  }

  /** Lets stalled operations go on, now and from now on. */
  public void release() {
    released.countDown();
  }

  /** Returns whether a crash has happened. */
  public boolean hasCrashed() {
    return crashed;
  }

  /** Returns the operations so far. */
  public synchronized List<Operation> history() {
    return List.copyOf(history);
  }

  private <T> T call(Kind kind, String key, Call<T> call) throws IOException {
    Fault fault = null;
    for (Rule rule : record(kind, key)) {
      rule.hook().run();
      fault = fault == null ? rule.fault() : fault;
    }
    String what = kind + " of " + key;
    crashed |= fault == Fault.CRASH;
    checkAlive(what);
    if (fault == Fault.FAIL) {
      throw new IOException("Injected failure of " + what);
    } else if (fault == Fault.REFUSE) {
      throw new WriteRefusedException("Injected refusal of " + what, null);
    } else if (fault == Fault.STALL) {
      stalled.countDown();
      await(released);
    }
    T result = call.run(fault == Fault.CORRUPT);
    if (fault == Fault.LOSE_REPLY) {
      if (result instanceof Closeable handle) {
        handle.close();
      }
      throw new IOException("Injected loss of the reply to " + what);
    }
    return result;
  }

  private synchronized List<Rule> record(Kind kind, String key) {
    Operation operation = new Operation(history.size() + 1L, kind, key);
    history.add(operation);
    List<Rule> matching =
        crashed ? List.of() : rules.stream().filter(rule -> rule.when().test(operation)).toList();
    rules.removeIf(rule -> rule.once() && matching.contains(rule));
    return matching;
  }

  private static void await(CountDownLatch latch) throws IOException {
    try {
      if (!latch.await(MAX_STALL_SECONDS, TimeUnit.SECONDS)) {
        throw new IOException("A stall did not begin or end within " + MAX_STALL_SECONDS + " s");
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted in a stall");
    }
  }

  @Override
  public String location() {
    return backend.location();
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    return faulty(key, call(Kind.WRITE, key, corrupt -> backend.write(key, size)));
  }

  @Override
  public BlobWriter write(String key, long size, Set<PosixFilePermission> mode) throws IOException {
    return faulty(key, call(Kind.WRITE, key, corrupt -> backend.write(key, size, mode)));
  }

  private BlobWriter faulty(String key, BlobWriter writer) {
    return new BlobWriter() {
      @Override
      public void write(ByteBuffer bytes) throws IOException {
        writer.write(bytes);
      }

      @Override
      public void finish(int crc32c) throws IOException {
        run(Kind.FINISH, key, () -> writer.finish(crc32c));
      }

      @Override
      public void close() throws IOException {
        writer.close();
      }
    };
  }

  private void run(Kind kind, String key, Hook action) throws IOException {
    call(
        kind,
        key,
        corrupt -> {
          action.run();
          return true;
        });
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    run(Kind.WRITE, key, () -> {});
    return call(Kind.FINISH, key, corrupt -> backend.copy(source, key));
  }

  @Override
  public Optional<List<String>> keys(String start, int limit) throws IOException {
    return call(Kind.LIST, start, corrupt -> backend.keys(start, limit));
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    return call(Kind.CREATE, key, corrupt -> backend.createIfAbsent(key, content));
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    return call(
        Kind.READ,
        key,
        corrupt -> {
          ReadableByteChannel channel = backend.read(key, offset, length);
          if (!corrupt) {
            return channel;
          }
          try (InputStream in = Channels.newInputStream(channel)) {
            byte[] bytes = in.readAllBytes();
            if (bytes.length > 0) {
              bytes[bytes.length / 2] ^= 1;
            }
            return Channels.newChannel(new ByteArrayInputStream(bytes));
          }
        });
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return call(Kind.LIST, prefix, corrupt -> backend.children(prefix));
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    return call(Kind.LIST, prefix, corrupt -> backend.walk(prefix));
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    for (String key : keys) {
      run(Kind.DELETE, key, () -> backend.delete(List.of(key)));
    }
  }

  @Override
  public void sync(String prefix) throws IOException {
    run(Kind.SYNC, prefix, () -> backend.sync(prefix));
  }

  @Override
  public Optional<Path> localPath(String key) throws IOException {
    checkAlive("a look at " + key);
    return backend.localPath(key);
  }

  @Override
  public List<PendingUpload> pendingUploads() throws IOException {
    checkAlive("a listing of uploads");
    return backend.pendingUploads();
  }

  private void checkAlive(String before) throws IOException {
    if (crashed && unchecked) {
      throw new IllegalStateException("Injected crash, before " + before);
    } else if (crashed) {
      throw new IOException("Injected crash, before " + before);
    }
  }

  @Override
  public int parallelism() {
    return serial ? 1 : backend.parallelism();
  }

  @Override
  public List<String> caveats() {
    return backend.caveats();
  }

  @Override
  public void close() {}

  @Override
  public List<String> hiddenCosts() throws IOException {
    return backend.hiddenCosts();
  }

  @Override
  public Optional<String> kmsKey() {
    return backend.kmsKey();
  }

  @Override
  public Optional<String> kmsKeyOf(String key) throws IOException {
    return backend.kmsKeyOf(key);
  }
}
