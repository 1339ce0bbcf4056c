package dev.cairn.djl.internal.loop;

import dev.cairn.Run;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;

/**
 * A checkpointer's sole use of a run. Two would each resume the run's newest checkpoint, whichever
 * of them had saved it.
 */
final class RunLease implements AutoCloseable {
  private static final Set<Run> TAKEN =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  private final Run run;

  RunLease(Run run) {
    if (!TAKEN.add(run)) {
      throw new IllegalArgumentException(
          "Run %s already has an open DjlCheckpointer, and a resume would load one's weights into the other. To save several models together, give the others to one builder's add(name, trainer, optimizer)"
              .formatted(run.name()));
    }
    this.run = run;
  }

  @Override
  public void close() {
    TAKEN.remove(run);
  }
}
