package dev.cairn.djl.internal.loop;

import dev.cairn.djl.internal.save.Timing;
import dev.cairn.djl.internal.state.Changes;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The line in the log that says what was resumed, and what this start does otherwise. */
final class ResumeLine {
  private static final Logger log = LoggerFactory.getLogger(ResumeLine.class);

  private final Map<String, String> labels;
  private final Changes changes;
  private @Nullable Timing resume;
  private boolean logged;

  ResumeLine(Map<String, String> labels, Changes changes) {
    this.labels = new TreeMap<>(labels);
    this.changes = changes;
  }

  void resumed(Timing timing) {
    resume = timing;
    logged = false;
    // A label that only the checkpoint has may be Cairn's own.
    Map<String, String> saved = timing.checkpoint().labels();
    labels.forEach(
        (key, value) ->
            changes.compare("the label " + key, saved.getOrDefault(key, "none"), value));
  }

  /** Logs what has not been said yet. The data of a script that resumes by itself comes later. */
  void flush() {
    String changed = changes.take();
    if (resume != null && !changed.isEmpty()) {
      log.warn("Resumed {}. Changed since: {}", logged ? resume.checkpoint() : resume, changed);
    } else if (resume != null && !logged) {
      log.info("Resumed {}", resume);
    }
    logged = true;
  }
}
