package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Finds out whether a store will let a checkpoint go, before its deletion is announced. A store
 * with a retention policy, or a mount without deletes, would keep the announcement too, and that
 * would bar the checkpoint from being pinned.
 *
 * <p>A store that has deleted a blob which was just made is free, as every commit shows with its
 * mark. Any other may still delete what is old enough. There each checkpoint gets one probe, which
 * is younger than its files: once the probe can go, so can they.
 */
public final class DeletionLock {
  private static final Logger log = LoggerFactory.getLogger(DeletionLock.class);
  private static final String OF_STORE = Layout.PROBES + "store";

  /**
   * A run's writer would otherwise ask again at every save, for each checkpoint that has to stay.
   */
  private static final Duration QUIET = Duration.ofHours(1);

  private enum State {
    UNKNOWN,
    FREE,
    LOCKED
  }

  private record Refusal(Instant time, IOException cause) {}

  private final Map<String, Refusal> refusals = new ConcurrentHashMap<>();
  private volatile State state = State.UNKNOWN;

  DeletionLock() {}

  /** Mountpoint answers "Operation not permitted", for which Java has no type. */
  static boolean isRefusal(IOException failure) {
    return failure instanceof AccessDeniedException
        || failure.getClass().equals(FileSystemException.class);
  }

  /** Deletes the mark of a checkpoint that was just committed, and learns from that. */
  public void removeMark(OpenStore store, String id) throws IOException {
    try {
      store.blobs().delete(Layout.mark(id));
      learnThatItIsFree(store);
    } catch (IOException e) {
      if (!isRefusal(e)) {
        throw e;
      } else if (state != State.LOCKED) {
        state = State.LOCKED;
        log.warn("Checkpoints are committed, but cannot be deleted for now. {}", explain(e));
      }
    }
  }

  boolean isLocked(OpenStore store) throws IOException {
    if (state == State.UNKNOWN) {
      probeStore(store);
    }
    return state == State.LOCKED;
  }

  private synchronized void probeStore(OpenStore store) throws IOException {
    try {
      // The first round may only remove what an earlier process has left.
      for (int round = 0; round < 2 && state == State.UNKNOWN; round++) {
        probe(store, OF_STORE);
      }
      // A lock that has been lifted has left its probes.
      store.blobs().deleteUnder(Layout.PROBES);
    } catch (WriteRefusedException e) {
      log.debug("{} is full, or not for writing", store.location(), e);
    } catch (IOException e) {
      if (!isRefusal(e)) {
        throw e;
      }
      state = State.LOCKED;
    }
  }

  private void probe(OpenStore store, String key) throws IOException {
    boolean young = store.backend().createIfAbsent(key, Json.strings(Map.of("kind", "probe")));
    store.blobs().delete(key);
    if (young) {
      learnThatItIsFree(store);
    }
  }

  private void learnThatItIsFree(OpenStore store) {
    boolean lifted = state == State.LOCKED;
    state = State.FREE;
    if (lifted) {
      refusals.clear();
      store.tidy(Layout.PROBES, () -> store.blobs().deleteUnder(Layout.PROBES));
    }
  }

  /** Throws unless the store lets everything under an id go. */
  void check(OpenStore store, String id) throws IOException {
    refusals.remove(id);
    if (isLocked(store)) {
      try {
        probe(store, Layout.PROBES + "of-" + id);
      } catch (WriteRefusedException e) {
        log.debug("{} is full, or not for writing", store.location(), e);
      } catch (IOException e) {
        if (!isRefusal(e)) {
          throw e;
        }
        IOException refusal =
            new AccessDeniedException(
                null, null, store.describe(id) + " stays as it is. " + explain(e));
        noteRefusal(store, id, refusal);
        throw refusal;
      }
    }
  }

  void noteRefusal(OpenStore store, String id, IOException cause) {
    refusals.put(id, new Refusal(store.now(), cause));
  }

  /** Returns what the store has said within the last hour, if it refused then. */
  Optional<IOException> recentRefusal(OpenStore store, String id) {
    return Optional.ofNullable(refusals.get(id))
        .filter(refusal -> refusal.time().plus(QUIET).isAfter(store.now()))
        .map(Refusal::cause);
  }

  /** A bucket's own message names its cause, but a mount gives only an error number. */
  public static String explain(IOException refusal) {
    return "The store refuses to delete: "
        + LocalFiles.reason(refusal)
        + (refusal.getClass().equals(FileSystemException.class)
            ? ". If it is a mount of a bucket, that needs the right to delete, and Mountpoint needs --allow-delete"
            : "");
  }
}
