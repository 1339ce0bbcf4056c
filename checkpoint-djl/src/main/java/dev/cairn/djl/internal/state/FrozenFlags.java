package dev.cairn.djl.internal.state;

import ai.djl.nn.Parameter;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides which of a model's parameters are frozen after a resume. A script that sets a flag as it
 * did at its last start gets the checkpoint's, because training may have changed it on the way. One
 * that sets it otherwise has been edited, and gets its own.
 */
final class FrozenFlags {
  private static final Logger log = LoggerFactory.getLogger(FrozenFlags.class);
  private static final int MOST_NAMED = 3;

  private final ModelState weights;
  private @Nullable List<String> atStart;

  FrozenFlags(ModelState weights) {
    this.weights = weights;
  }

  /** Returns what was frozen at the first call, which comes just before the first resume. */
  List<String> atStart() {
    if (atStart == null) {
      atStart = weights.frozen();
    }
    return atStart;
  }

  void restore(ModelRecord saved, String ofModel, Changes changes) {
    Set<String> asked = Set.copyOf(atStart());
    Set<String> stored = Set.copyOf(saved.frozen());
    Set<String> storedAtStart = frozenAtStart(saved);
    List<String> frozen = new ArrayList<>();
    List<String> thawed = new ArrayList<>();
    List<String> kept = new ArrayList<>();
    Set<String> ids = new HashSet<>();
    for (Map.Entry<String, Parameter> named : weights.parameters().entrySet()) {
      String name = named.getKey();
      Parameter parameter = named.getValue();
      if (!ids.add(parameter.getId())) {
        continue;
      }
      boolean edited = asked.contains(name) != storedAtStart.contains(name);
      boolean freeze = (edited ? asked : stored).contains(name);
      if (freeze != stored.contains(name)) {
        (freeze ? frozen : thawed).add(name);
      } else if (freeze != asked.contains(name)) {
        kept.add(name);
      }
      if (parameter.requiresGradient() == freeze) {
        parameter.freeze(freeze);
      }
    }
    if (!frozen.isEmpty()) {
      changes.add(brief(frozen) + ofModel + " from trained to frozen");
    }
    if (!thawed.isEmpty()) {
      changes.add(brief(thawed) + ofModel + " from frozen to trained");
    }
    if (!kept.isEmpty()) {
      log.info(
          "Training had frozen or thawed {}{} after its start, and that holds. To change it, freeze or thaw after resume()",
          brief(kept),
          ofModel);
    }
  }

  /**
   * Format versions 1 and 2 do not say. A parameter that has had fewer updates than another was
   * frozen for a while, and a script that freezes nothing has always been given the stored flags.
   */
  private Set<String> frozenAtStart(ModelRecord saved) {
    List<String> recorded = saved.details() == null ? null : saved.details().frozenAtStart();
    if (recorded != null) {
      return Set.copyOf(recorded);
    }
    Map<String, Integer> counts =
        saved.optimizer() == null ? Map.of() : saved.optimizer().updateCounts();
    Set<String> frozen = new HashSet<>(atStart());
    if (!counts.isEmpty()) {
      Integer most = Collections.max(counts.values());
      frozen.removeIf(name -> most.equals(counts.get(name)));
    }
    return frozen;
  }

  private static String brief(List<String> names) {
    int more = names.size() - MOST_NAMED;
    return more > 0
        ? String.join(", ", names.subList(0, MOST_NAMED)) + " and " + more + " more"
        : String.join(", ", names);
  }
}
