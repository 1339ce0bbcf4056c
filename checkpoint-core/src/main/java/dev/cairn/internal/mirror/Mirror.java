package dev.cairn.internal.mirror;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.request.Throttle;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Guard;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps a second store up to date from a thread of its own, and knows how far behind that is. */
public final class Mirror {
  private static final Logger log = LoggerFactory.getLogger(Mirror.class);

  private static final long POLL_MILLIS = 50;

  private final OpenStore store;
  private final Deadlines deadlines;
  private final Events events;
  private final List<Guard> guards;
  private final MirrorPass pass;
  private final Throttle warnings = new Throttle();

  /** The times of the commits that are newer than all in the mirror. */
  private final NavigableMap<RunId, Instant> behind = new ConcurrentSkipListMap<>();

  private volatile @Nullable StaleWriterException stale;
  private volatile @Nullable Exception failure;
  private volatile @Nullable CorruptCheckpointException newestDamaged;
  private volatile boolean closed;
  private boolean running;
  private boolean changed;

  /**
   * Starts no thread yet.
   *
   * @param hold is given the id that the first store's retention must spare, or an empty one
   */
  public Mirror(
      MirrorClaim claims,
      OpenStore store,
      Policy policy,
      Deadlines deadlines,
      Events events,
      Consumer<String> hold) {
    this.store = store;
    this.deadlines = deadlines;
    this.events = events;
    OpenStore first = claims.first().store();
    this.guards =
        Stream.of(first, store)
            .map(
                each ->
                    new Guard(each.location(), deadlines.patience(), (silence, waited) -> closed))
            .toList();
    this.pass =
        new MirrorPass(
            claims,
            first.through(guards.get(0)),
            store.through(guards.get(1)),
            policy,
            events,
            hold);
  }

  /** Copies what earlier starts have left uncopied. */
  public void resumed(@Nullable StorageMetadata base) {
    pass.base = base;
    wake();
  }

  public void committed(StorageMetadata checkpoint) {
    newestDamaged = null;
    pass.untried.add(checkpoint.storageId());
    behind.put(MirrorPass.placeOf(checkpoint), checkpoint.createdAt());
    reportLag();
    wake();
  }

  private Duration lag() {
    Map.Entry<RunId, Instant> oldest = behind.firstEntry();
    return oldest == null ? Duration.ZERO : Duration.between(oldest.getValue(), store.now());
  }

  private void reportLag() {
    events.tell(listener -> listener.mirrorLag(lag()));
  }

  /** Throws if a newer writer has claimed the mirror. */
  public void checkCurrent() throws StaleWriterException {
    StaleWriterException found = stale;
    if (found != null) {
      throw new StaleWriterException(LocalFiles.reason(found));
    }
  }

  private synchronized void wake() {
    changed = true;
    if (!running && !closed && stale == null) {
      running = true;
      Workers.inBackground(this::work);
    }
  }

  private synchronized boolean takeChange() {
    running = changed && !closed && stale == null;
    changed = false;
    notifyAll();
    return running;
  }

  private void work() {
    for (int failures = 0; takeChange(); ) {
      try {
        copySome();
        failure = null;
        failures = 0;
        guards.forEach(Guard::recovered);
      } catch (Throwable e) {
        failed(e instanceof Exception known ? known : new IOException(e));
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(Backoff.millis(++failures)));
        wake();
      }
      reportLag();
    }
  }

  /** Takes an older one too, so that a stream of new checkpoints cannot starve the best. */
  private void copySome() throws IOException {
    Map.Entry<RunId, Instant> seen = behind.lastEntry();
    List<CatalogEntry> due = pass.due();
    if (!due.isEmpty()) {
      try {
        pass.copy(due.get(0));
      } catch (CorruptCheckpointException e) {
        if (seen != null
            && seen.getKey().equals(MirrorPass.placeOf(due.get(0).metadata()))
            && behind.higherKey(seen.getKey()) == null) {
          newestDamaged = e;
        }
        throw e;
      }
      wake();
    }
    if (seen != null && newestDamaged == null) {
      behind.headMap(seen.getKey(), true).clear();
    }
    if (due.size() > 1 && !deadlines.hasNotice()) {
      pass.copy(due.get(1));
    }
  }

  private void failed(Exception e) {
    if (closed) {
      return;
    }
    try {
      if (e instanceof StaleWriterException refusal && pass.isSuperseded()) {
        stale = refusal;
      }
    } catch (Throwable unknown) {
      log.debug("Cannot read the mirror's claims", unknown);
    }
    events.tell(listener -> listener.mirrorFailed(e));
    // This can end a wait, so it comes after all that the waiter may look at next.
    failure = e;
    if (warnings.admits()) {
      log.warn(
          "The mirror {} is {} behind: {}",
          store.location(),
          Durations.format(lag()),
          LocalFiles.reason(e));
    }
  }

  /**
   * Waits until the mirror is up to date, or the deadline has come.
   *
   * @throws IOException if it is behind then. After notice that is only a warning.
   */
  public void await() throws IOException {
    if (SlowWait.of("the mirror " + store.location(), () -> deadlines.awaiting(this::isIdleInTime))
        && newestDamaged == null) {
      checkCurrent();
      return;
    }
    Exception cause = newestDamaged != null ? newestDamaged : failure;
    String message =
        "The mirror %s lacks checkpoints that the first store has: %s"
            .formatted(
                store.location(),
                cause == null ? "there was no more time to wait for it" : LocalFiles.reason(cause));
    if (cause instanceof StaleWriterException) {
      throw new StaleWriterException(message);
    } else if (!deadlines.hasNotice()) {
      throw new IOException(message + ". Start the job again on this store to copy them", cause);
    }
    log.warn(message);
  }

  private synchronized boolean isIdleInTime() throws IOException {
    Workers.despiteInterrupt(
        () -> {
          // Waiting will not bring back a claim that has vanished or been superseded.
          while (running
              && !deadlines.isGraceOver()
              && !(failure instanceof StaleWriterException)
              && !(deadlines.isOver()
                  && (failure != null
                      || guards.stream().map(Guard::silence).anyMatch(deadlines::isSilent)))) {
            try {
              wait(POLL_MILLIS);
            } catch (InterruptedException e) {
              Thread.currentThread().interrupt();
              return;
            }
          }
        });
    return !running;
  }

  /** Waits as {@link #await} does, and then stops copying. */
  public void close() throws IOException {
    try {
      if (!closed) {
        await();
      }
    } finally {
      closed = true;
    }
  }
}
