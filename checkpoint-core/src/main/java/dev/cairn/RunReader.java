package dev.cairn;

import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.resume.Following;
import dev.cairn.internal.resume.ResumeCandidates;
import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/**
 * Access to a run, live or finished, for evaluators and for serving. It takes nothing over, and
 * needs no permission to write. With that permission, retention spares {@linkplain
 * StorageManager#read what it reads}. It is thread-safe and holds no resources.
 *
 * <pre>{@code
 * Optional<byte[]> newest = Run.reader(storage, "mnist").latest(c -> c.readAllBytes("state"));
 * }</pre>
 */
public final class RunReader {
  private final OpenStore store;
  private final String name;

  RunReader(OpenStore store, String name) {
    this.store = store;
    this.name = name;
  }

  /**
   * Returns the run's checkpoints in commit order, with the {@linkplain StorageMetadata#partial
   * slim} ones.
   */
  public List<StorageMetadata> list() throws IOException {
    return Interrupts.during(() -> Survey.listRun(store, name));
  }

  /**
   * Returns every commit of the run, in their order, those that have been deleted too. These have
   * no {@linkplain StorageMetadata#resources resources}. What another tool has deleted is missing.
   */
  public List<StorageMetadata> history() throws IOException {
    return Interrupts.during(() -> new History(store).of(name));
  }

  /**
   * Returns the metrics of each commit in the {@link #history}, and those {@linkplain Run#record
   * recorded} between them, in order.
   */
  public List<Measurement> measurements() throws IOException {
    return Interrupts.during(() -> new History(store).measured(name, commit -> true));
  }

  /**
   * Returns the best that a metric has ever been, by which runs can be ranked. Among equals it is
   * the first that was saved. Diverged checkpoints do not count.
   */
  public Optional<Measurement> peak(String metric, RetentionPolicy.Mode mode) throws IOException {
    Ranking ranking = new Ranking(metric, mode == RetentionPolicy.Mode.MIN);
    return Interrupts.during(() -> new History(store).measured(name, commit -> !commit.diverged()))
        .stream()
        .filter(each -> ranking.isNumber(each.metrics()))
        .sorted(Comparator.comparing(each -> !each.saved()))
        .reduce((best, next) -> ranking.beats(next.metrics(), best.metrics()) ? next : best);
  }

  /**
   * Returns whether a process has the run open. One that was killed on another machine counts for
   * five more minutes.
   */
  public boolean isLive() throws IOException {
    return Interrupts.during(() -> new Runs(store).isLive(name));
  }

  /** Follows each commit, from the oldest that the run still has. */
  public RunFollower follow() {
    return new RunFollower(new Following(store, name, null));
  }

  /**
   * Follows the best checkpoint by a metric: the present one, and then each that beats the one
   * before.
   */
  public RunFollower followBest(String metric, RetentionPolicy.Mode mode) {
    return new RunFollower(
        new Following(store, name, new Ranking(metric, mode == RetentionPolicy.Mode.MIN)));
  }

  /** Returns how often the run has been opened for writing, rollbacks included. */
  public int starts() throws IOException {
    return Interrupts.during(() -> new Runs(store).starts(name));
  }

  /**
   * Loads the newest checkpoint that is not slim, or the next older one if it has diverged or what
   * the loader reads is damaged. If the run deletes a checkpoint in mid-read, this starts again
   * with the newest.
   *
   * @return the loader's result, or empty if the run has no checkpoint
   * @throws CorruptCheckpointException if all are damaged or diverged, or if something other than
   *     Cairn has removed them
   * @throws UnsupportedFormatException if a later version of Cairn wrote the newest
   */
  public <T> Optional<T> latest(Run.Loader<T> loader) throws IOException {
    return Interrupts.during(
        () -> ResumeCandidates.latest(store, name, Checkpoint.loading(loader)));
  }

  /**
   * Loads the best by a metric of the checkpoints that the run has kept, whole or slim, falling
   * back as {@link #latest} does to the next best.
   *
   * @return the loader's result, or empty if no checkpoint has a number for the metric
   * @throws CorruptCheckpointException if none loads, and one that may have the metric is damaged
   * @throws UnsupportedFormatException if none loads, and a later version of Cairn wrote one
   */
  public <T> Optional<T> best(String metric, RetentionPolicy.Mode mode, Run.Loader<T> loader)
      throws IOException {
    Ranking ranking = new Ranking(metric, mode == RetentionPolicy.Mode.MIN);
    return ResumeCandidates.bestFirst(store, name, ranking).load(Checkpoint.loading(loader));
  }
}
