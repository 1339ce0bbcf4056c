package dev.cairn.internal.retention;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.jspecify.annotations.Nullable;

/**
 * Whether one checkpoint, or one piece of debris, stays.
 *
 * @param removal null if it stays. It returns false if the removal turned out to be called off.
 * @param slims whether a slim copy takes its place
 */
public record Verdict(
    String name, String reason, Io.@Nullable Call<Boolean> removal, boolean slims) {
  public Verdict(String name, String reason, Io.@Nullable Call<Boolean> removal) {
    this(name, reason, removal, false);
  }

  public boolean stays() {
    return removal == null;
  }

  public static List<String> going(List<Verdict> verdicts) {
    return verdicts.stream().filter(verdict -> !verdict.stays()).map(Verdict::name).toList();
  }

  /** Tries every removal, and returns what was removed or throws the first failure. */
  public static List<String> carryOut(Workers workers, List<Verdict> verdicts) throws IOException {
    Set<String> removed = ConcurrentHashMap.newKeySet();
    Queue<IOException> failures = new ConcurrentLinkedQueue<>();
    workers.forEach(
        verdicts.stream().filter(verdict -> !verdict.stays()).toList(),
        verdict -> {
          try {
            if (requireNonNull(verdict.removal).call()) {
              removed.add(verdict.name);
            }
          } catch (IOException e) {
            failures.add(
                new IOException(
                    (verdict.slims ? "Cannot slim " : "Cannot remove ")
                        + verdict.name
                        + ": "
                        + LocalFiles.reason(e),
                    e));
          }
        });
    IOException first = failures.poll();
    if (first != null) {
      failures.forEach(first::addSuppressed);
      throw first;
    }
    return going(verdicts).stream().filter(removed::remove).toList();
  }
}
