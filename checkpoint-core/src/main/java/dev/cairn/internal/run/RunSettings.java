package dev.cairn.internal.run;

import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.RunListener;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.OpenStore;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** What a run's builder has been told. */
public final class RunSettings {
  public final OpenStore store;
  public final String name;
  public Policy policy = Policy.KEEP_ALL;
  public @Nullable Ranks ranks;
  public @Nullable Collective collective;
  public Duration rankTimeout = Duration.ofMinutes(10);
  public @Nullable Duration outageTolerance;
  public @Nullable OpenStore mirror;
  public Policy mirrorPolicy = Policy.KEEP_ALL;
  public Attempt attempt = Attempt.NONE;
  public boolean mustResume;
  public boolean skipDiverged = true;
  public RunListener listener = Events.NONE.listener();

  public RunSettings(OpenStore store, String name) {
    this.store = store;
    this.name = name;
  }
}
