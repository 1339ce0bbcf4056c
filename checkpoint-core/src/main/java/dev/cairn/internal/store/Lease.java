package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.io.Processes;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One process's {@linkplain Leases lease}, which a thread renews until it is closed. */
public final class Lease implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(Lease.class);

  /** A listing is no snapshot, and could miss both a blob that is going and its successor. */
  private static final int BLOBS_KEPT = 2;

  /**
   * A store that keeps what it is told to delete would otherwise gain a blob for each minute of a
   * job. A reader renews in any case, because others may be able to delete what it reads.
   */
  private static final int MOST_BLOBS = 30;

  private final Leases leases;
  private final String subject;
  private final Queue<String> keys = new ConcurrentLinkedQueue<>();
  private final CountDownLatch closed = new CountDownLatch(1);
  private final boolean placed;

  Lease(Leases leases, String subject) {
    this.leases = leases;
    this.subject = subject;
    this.placed = place();
    if (!keys.isEmpty()) {
      Workers.inBackground(this::renew);
    }
  }

  /** Returns whether the store has confirmed it. */
  public boolean isPlaced() {
    return placed;
  }

  private boolean place() {
    String key = leases.newKey(subject);
    try {
      leases
          .store()
          .backend()
          .createIfAbsent(key, Json.strings(Map.of("process", Processes.current())));
      keys.add(key);
      return true;
    } catch (IOException e) {
      log.debug("Cannot create {}", leases.store().describe(key), e);
      if (!(e instanceof WriteRefusedException)) {
        keys.add(key);
      }
      return false;
    }
  }

  private void renew() {
    try {
      while (!closed.await(Leases.RENEWAL.toMillis(), TimeUnit.MILLISECONDS)) {
        renewOnce();
      }
    } catch (InterruptedException | IllegalStateException e) {
      log.debug("The lease on {} is no longer renewed", subject, e);
    }
  }

  void renewOnce() {
    if (leases.areOfReaders() || keys.size() < MOST_BLOBS || removeAllBut(BLOBS_KEPT)) {
      place();
      removeAllBut(closed.getCount() == 0 ? 0 : BLOBS_KEPT);
    }
  }

  /** Returns whether the others are gone. */
  private boolean removeAllBut(int newest) {
    List<String> all = List.copyOf(keys);
    List<String> going = all.subList(0, Math.max(0, all.size() - newest));
    boolean gone = going.isEmpty() || leases.remove(going);
    if (gone) {
      keys.removeAll(going);
    }
    return gone;
  }

  @Override
  public void close() {
    closed.countDown();
    removeAllBut(0);
  }
}
