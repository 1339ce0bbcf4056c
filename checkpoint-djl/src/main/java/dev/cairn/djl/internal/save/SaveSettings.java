package dev.cairn.djl.internal.save;

import dev.cairn.Preemption;
import dev.cairn.djl.SaveMode;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * When and how to save, with the defaults. The builder may change these after it has built a
 * checkpointer, so a class copies what it needs in its constructor and keeps no reference.
 */
public final class SaveSettings {
  // Zero or null switches a rule of the schedule off.
  public long everySteps;
  public int everyEpochs;
  public @Nullable Duration interval;
  public double budget;

  /** Null overlaps the copy with training only where that is proved to be safe. */
  public @Nullable SaveMode mode;

  public boolean skipWhenBusy;
  public boolean sharded;
  public boolean reuseFrozen;
  public boolean stopOnDivergence = true;
  public long maxShardBytes = 5_000_000_000L;
  public final Map<String, String> labels = new HashMap<>();
  public @Nullable Preemption preemption;

  /** In bytes, or -1 for up to half of the memory that is free. */
  public long snapshotLimit = -1;
}
