package dev.cairn.testkit;

import dev.cairn.StorageManager;
import java.util.Arrays;
import java.util.Objects;

/**
 * Kills a job at each of its operations on a store in turn, starts it again, and checks that it
 * ends as it does when nothing happens.
 *
 * <pre>{@code
 * Crashes.atEveryOperation(storage -> train(storage));  // returns the final weights
 * }</pre>
 */
public final class Crashes {
  /** One start of a job. */
  @FunctionalInterface
  public interface Job {
    /**
     * Builds all that it needs anew, as a new process would, then resumes and trains to the end.
     *
     * @return what must be the same after a crash. It is compared by {@link Objects#deepEquals}.
     */
    Object run(StorageManager storage) throws Exception;
  }

  private record Ending(Object result, long commits) {}

  private Crashes() {}

  /**
   * Runs the job about twice for each of its operations, so keep it to a few saves.
   *
   * @return the number of crashes
   * @throws AssertionError if a restart fails or ends otherwise, in which case it names the
   *     operation; or if the job saves nothing, never resumes, or is not repeatable
   * @throws Exception if the job throws it without any crash
   */
  public static int atEveryOperation(Job job) throws Exception {
    Ending unbroken = unbroken(job);
    for (int number = 1; ; number++) {
      InMemoryBackend memory = new InMemoryBackend();
      FaultyBackend dying = FaultyBackend.over(memory).crashAt(number).withoutRetries();
      try {
        start(job, dying);
      } catch (Exception e) {
        if (!dying.hasCrashed()) {
          throw e;
        }
      }
      if (!dying.hasCrashed()) {
        return number - 1;
      }
      FaultyBackend.Operation last = dying.history().get(number - 1);
      String when =
          "After a crash at operation %d, the %s of %s,".formatted(number, last.kind(), last.key());
      compare(unbroken, restart(job, memory, when), when);
    }
  }

  /** Checks that the job can tell anything about a resume. */
  private static Ending unbroken(Job job) throws Exception {
    Ending first = start(job, FaultyBackend.over(new InMemoryBackend()));
    if (first.commits() == 0) {
      throw new AssertionError("The job saved no checkpoint in the store that it was given");
    }
    InMemoryBackend memory = new InMemoryBackend();
    compare(
        first,
        start(job, FaultyBackend.over(memory)),
        "Set every seed, and return a value that has an equals method: even without a crash,");
    String when = "Started again after its end,";
    Ending again = restart(job, memory, when);
    compare(first, again, when);
    if (first.commits() > 1 && again.commits() >= first.commits()) {
      throw new AssertionError(when + " the job made all its saves again, so it does not resume");
    }
    return first;
  }

  private static Ending restart(Job job, InMemoryBackend memory, String when) {
    try {
      return start(job, FaultyBackend.over(memory));
    } catch (Exception e) {
      throw new AssertionError(when + " the job failed: " + e, e);
    }
  }

  private static Ending start(Job job, FaultyBackend view) throws Exception {
    Object result;
    try (StorageManager storage = StorageManager.of(view.serial())) {
      result = Objects.requireNonNull(job.run(storage), "The job must return its result");
    }
    return new Ending(result, view.history().stream().filter(Crashes::isCommit).count());
  }

  private static boolean isCommit(FaultyBackend.Operation operation) {
    return operation.kind() == FaultyBackend.Kind.CREATE
        && operation.key().endsWith("/manifest.json");
  }

  private static void compare(Ending expected, Ending actual, String when) {
    if (!Objects.deepEquals(expected.result(), actual.result())) {
      throw new AssertionError(
          "%s the job ended with %s instead of %s".formatted(when, show(actual), show(expected)));
    }
  }

  private static String show(Ending ending) {
    String list = Arrays.deepToString(new Object[] {ending.result()});
    return list.length() > 300
        ? list.substring(1, 300) + "..."
        : list.substring(1, list.length() - 1);
  }
}
