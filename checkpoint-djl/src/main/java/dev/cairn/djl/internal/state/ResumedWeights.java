package dev.cairn.djl.internal.state;

import ai.djl.nn.Parameter;
import java.util.Collection;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Notices weights from elsewhere that are loaded over resumed ones before training goes on. A
 * script that loads its pretrained weights there would lose all its progress at every restart, and
 * retention would then delete the checkpoints that hold it.
 */
public final class ResumedWeights {
  private static final Map<Parameter, ResumedWeights> WATCHED =
      Collections.synchronizedMap(new WeakHashMap<>());

  private final String run;
  private boolean watching;
  private @Nullable String replacedBy;

  public ResumedWeights(String run) {
    this.run = run;
  }

  static void noteLoad(Parameter parameter, WeightsSource source) {
    ResumedWeights resumed = WATCHED.get(parameter);
    if (resumed != null
        && resumed.watching
        && parameter.requiresGradient()
        && !source.isOfRun(resumed.run)) {
      resumed.replacedBy = source.toString();
    }
  }

  public void watch(Collection<Parameter> trained) {
    trained.forEach(parameter -> WATCHED.put(parameter, this));
    watching = true;
  }

  /** Call this before training goes on. It ends the watch, unless it throws. */
  public void check() {
    if (replacedBy != null) {
      throw new IllegalStateException(
          "The weights of %s were loaded over those that run %s had just resumed, which would undo its training. Load them before the resume, or only if it finds nothing. If you mean it, call save() after loading"
              .formatted(replacedBy, run));
    }
    release();
  }

  public void release() {
    watching = false;
    replacedBy = null;
  }
}
