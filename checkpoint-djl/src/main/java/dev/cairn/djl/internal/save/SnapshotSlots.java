package dev.cairn.djl.internal.save;

import ai.djl.engine.Engine;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The memory of the snapshot that is being written, and of a second one that waits for its turn.
 */
final class SnapshotSlots implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(SnapshotSlots.class);

  private final long limit;
  private SnapshotMemory written;
  private SnapshotMemory spare;
  private boolean wantsSpare;
  private boolean inSpare;
  private boolean warned;

  /**
   * Allocates nothing yet. The limit is for both together, or -1 to go by the memory that is free.
   */
  SnapshotSlots(Engine engine, long limit) {
    this.limit = limit;
    this.written = new SnapshotMemory(engine, limit);
    this.spare = new SnapshotMemory(engine, limit);
  }

  /** Makes room for a snapshot, beside another one if {@code busy}, or returns false. */
  boolean prepare(long bytes, boolean busy) {
    if (busy) {

      wantsSpare = true;
      return (limit < 0 || bytes <= limit / 2) && spare.reset(bytes);
    }
    wantsSpare = false;
    boolean room = written.reset(bytes);
    if (!room && !warned) {
      warned = true;
      log.warn(
          "There is no room for a snapshot of {} MiB, so saves run in the foreground", bytes >> 20);
    }
    return room;
  }

  /** Returns the memory that was prepared last, for a snapshot to be taken in. */
  SnapshotMemory prepared() {
    inSpare = wantsSpare;
    return inSpare ? spare : written;
  }

  /** Notes that the snapshot which was taken last is now the one being written. */
  void handOver() {
    SnapshotMemory taken = inSpare ? spare : written;
    spare = inSpare ? written : spare;
    written = taken;
    inSpare = false;
  }

  @Override
  public void close() {
    written.close();
    spare.close();
  }
}
