package dev.cairn.internal.store;

import dev.cairn.ProgressListener;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Backend;
import dev.cairn.spi.PendingUpload;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.Path;
import java.time.Clock;
import java.time.Instant;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An open store: its backend, its threads and its options. */
public final class OpenStore implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(OpenStore.class);

  private final Backend backend;
  private final @Nullable OpenStore whole;
  private final Supplier<Path> staging;
  private final @Nullable ProgressListener listener;
  private final Clock clock;
  private final Workers workers;
  private final AtomicBoolean closed;
  private final DeletionLock deletionLock;
  private final Set<String> warnings;

  public OpenStore(
      Backend backend, Supplier<Path> staging, @Nullable ProgressListener listener, Clock clock) {
    this.backend = backend;
    this.whole = null;
    this.staging = staging;
    this.listener = listener;
    this.clock = clock;
    this.workers = Workers.forFiles(backend.parallelism());
    this.closed = new AtomicBoolean();
    this.deletionLock = new DeletionLock();
    this.warnings = ConcurrentHashMap.newKeySet();
  }

  private OpenStore(OpenStore whole, Backend view) {
    this.backend = view;
    this.whole = whole;
    this.staging = whole.staging;
    this.listener = whole.listener;
    this.clock = whole.clock;
    this.workers = whole.workers;
    this.closed = whole.closed;
    this.deletionLock = whole.deletionLock;
    this.warnings = whole.warnings;
  }

  /** Returns a view of this store whose requests go through a function. It needs no closing. */
  public OpenStore through(InterceptedBackend.Interceptor interceptor) {
    return new OpenStore(this, new InterceptedBackend(backend, interceptor));
  }

  /** Returns the store behind all views, from which large files can be streamed. */
  public OpenStore direct() {
    return whole == null ? this : whole.direct();
  }

  public Backend backend() {
    if (closed.get()) {
      throw new IllegalStateException("The StorageManager for " + location() + " is closed");
    }
    return backend;
  }

  public Blobs blobs() {
    return new Blobs(backend());
  }

  public DeletionLock deletionLock() {
    return deletionLock;
  }

  /** Logs a trait of the store, once for as long as it is open. */
  public void warnOnce(String message) {
    if (warnings.add(message)) {
      log.warn(message);
    }
  }

  public StagingDirectory openStaging() throws IOException {
    return StagingDirectory.open(staging.get());
  }

  public Progress progress(String id, long totalBytes) {
    return new Progress(listener, id, totalBytes);
  }

  public Instant now() {
    return clock.instant();
  }

  public Workers workers() {
    return workers;
  }

  public String location() {
    return backend.location();
  }

  public String describe(String key) {
    return location() + "/" + key;
  }

  /** Listing uploads takes a permission of its own, and debris must go even without it. */
  public List<PendingUpload> pendingUploads() throws IOException {
    try {
      return backend().pendingUploads();
    } catch (AccessDeniedException e) {
      log.warn("Abandoned uploads are left as they are: {}", e.getMessage());
      return List.of();
    }
  }

  /** Only logs a failure, which must not undo what has succeeded, or set one rank apart. */
  public void tidy(String place, Io.Action tidying) {
    try {
      tidying.run();
    } catch (IOException e) {
      log.warn("Cannot tidy up {}: {}", describe(place), LocalFiles.reason(e));
    }
  }

  @Override
  public void close() throws IOException {
    if (!closed.getAndSet(true)) {
      workers.close();
      backend.close();
    }
  }
}
