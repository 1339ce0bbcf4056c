package dev.cairn.djl.internal.save;

import ai.djl.engine.Engine;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The memory of the snapshot that is being written, and of a second one that waits for its turn.
 */
final class SnapshotSlots implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(SnapshotSlots.class);

  private final long limit;
  private final SnapshotMemory first;
  private final SnapshotMemory second;
  private boolean warned;

  /**
   * Allocates nothing yet. The limit is for both together, or -1 to go by the memory that is free.
   */
  SnapshotSlots(Engine engine, long limit) {
    this.limit = limit;
    this.first = new SnapshotMemory(engine, limit);
    this.second = new SnapshotMemory(engine, limit);
  }

  /**
   * Returns memory for a snapshot, or null if there is no room.
   *
   * @param beside whether the other slot is in use
   */
  @Nullable SnapshotMemory reserve(int slot, long bytes, boolean beside) {
    SnapshotMemory memory = slot == 0 ? first : second;
    if (beside) {
      return (limit < 0 || bytes <= limit / 2) && memory.reset(bytes) ? memory : null;
    } else if (memory.reset(bytes)) {
      return memory;
    } else if (!warned) {
      warned = true;
      log.warn(
          "There is no room for a snapshot of {} MiB, so saves run in the foreground", bytes >> 20);
    }
    return null;
  }

  @Override
  public void close() {
    first.close();
    second.close();
  }
}
