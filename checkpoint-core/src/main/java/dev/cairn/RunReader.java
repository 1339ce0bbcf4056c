package dev.cairn;

import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.resume.ResumeCandidates;
import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.List;
import java.util.Optional;

/**
 * Read-only access to a run, live or finished, for evaluators and for serving. It claims nothing,
 * writes nothing and needs no write permission. It is thread-safe and holds no resources.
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

  /** Returns the run's committed checkpoints, in commit order. */
  public List<StorageMetadata> list() throws IOException {
    return Interrupts.during(() -> Survey.ofRun(store, name).listing());
  }

  /**
   * Returns every commit of the run, in their order, those that have been deleted too. These have
   * no {@linkplain StorageMetadata#resources resources}. What another tool has deleted is missing.
   */
  public List<StorageMetadata> history() throws IOException {
    return Interrupts.during(() -> new History(store).of(name));
  }

  /** Returns how often the run has been opened for writing, rollbacks included. */
  public int starts() throws IOException {
    return Interrupts.during(() -> new History(store).starts(name));
  }

  /**
   * Loads the newest checkpoint, or the next older one if it has diverged or what the loader reads
   * is damaged. If the run deletes a checkpoint in mid-read, this starts again with the newest.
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
   * Loads the best checkpoint by a metric, falling back as {@link #latest} does to the next best.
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
