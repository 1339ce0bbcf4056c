package dev.cairn.internal.save;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * One background save, from its admission to its end. The {@link SaveQueue}'s lock guards what
 * changes.
 */
final class QueuedSave {
  enum Phase {
    WAITING,
    RUNNING,
    /** A sharded save has failed on this rank, and waits for the ranks to meet. */
    STALLED
  }

  static final int NO_SLOT = -1;

  final long step;
  final SaveSource.Copy source;

  /** Which of the live state's two snapshots this is, if it is one. */
  final int slot;

  final @Nullable ShardedSave shards;
  final boolean beforeNotice;
  final CompletableFuture<Saved> result = new CompletableFuture<>();
  volatile @Nullable Map<String, Double> metrics;

  /** Its place in the series, if the chief saves alone. Each try has a suffix of its own. */
  String id = "";

  Phase phase = Phase.WAITING;
  volatile boolean givenUp;

  /** Whether it is tried again although a newer save waits, because it is the best. */
  boolean spared;

  QueuedSave(
      long step,
      SaveSource.Copy source,
      int slot,
      @Nullable ShardedSave shards,
      boolean beforeNotice) {
    this.step = step;
    this.source = source;
    this.slot = slot;
    this.shards = shards;
    this.beforeNotice = beforeNotice;
    this.metrics = source.metrics();
  }
}
