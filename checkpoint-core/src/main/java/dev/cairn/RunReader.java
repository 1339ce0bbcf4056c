package dev.cairn;

import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * Read-only access to a run, live or finished, for evaluators and for serving. It claims nothing,
 * writes nothing and needs no write permission. It is thread-safe and holds no resources.
 */
public final class RunReader {
  private final Root root;
  private final String name;

  RunReader(Root root, String name) {
    this.root = root;
    this.name = name;
  }

  /** Returns the run's committed checkpoints, in commit order. */
  public List<StorageMetadata> list() throws IOException {
    Catalog catalog = new Catalog(root);
    return catalog.list(catalog.series(name).stream().map(RunId::id).toList());
  }

  /**
   * Loads the newest checkpoint, or the next older one if what the loader reads is damaged. If the
   * run deletes a checkpoint in mid-read, this starts again with the newest.
   *
   * @return the loader's result, or empty if the run has no checkpoint
   * @throws CorruptCheckpointException if there are checkpoints, and all are damaged
   */
  public <T> Optional<T> latest(Run.Loader<T> loader) throws IOException {
    return load(Candidates.newestFirst(root, name), loader);
  }

  /**
   * Loads the best checkpoint by a metric, falling back as {@link #latest} does to the next best.
   *
   * @return the loader's result, or empty if no checkpoint has a number for the metric
   */
  public <T> Optional<T> best(String metric, RetentionPolicy.Mode mode, Run.Loader<T> loader)
      throws IOException {
    Ranking ranking = new Ranking(metric, mode);
    Candidates.Listing bestFirst =
        () -> {
          Catalog catalog = new Catalog(root);
          Catalog.Survey survey =
              catalog.survey(catalog.series(name).stream().map(RunId::id).toList());
          List<StorageMetadata> ranked =
              ranking.bestFirst(survey.entries().stream().map(Catalog.Entry::metadata).toList());
          // One that cannot be read may have the metric, so it turns "none" into an error.
          return Stream.concat(
                  ranked.stream().map(StorageMetadata::storageId),
                  survey.unreadable().keySet().stream())
              .toList();
        };
    return load(new Candidates(root, name, bestFirst), loader);
  }

  private static <T> Optional<T> load(Candidates candidates, Run.Loader<T> loader)
      throws IOException {
    for (Optional<Checkpoint> next = candidates.next();
        next.isPresent();
        next = candidates.next()) {
      Checkpoint checkpoint = next.get();
      Attempt<T> attempt = Attempt.of(() -> loader.load(checkpoint)).blaming(checkpoint);
      switch (attempt.outcome()) {
        case DAMAGED -> candidates.damaged(checkpoint.metadata().storageId(), attempt.reason());
        case VANISHED -> candidates.vanished();
        default -> {
          T value = attempt.valueOrThrow();
          candidates.loaded(checkpoint);
          return Optional.of(value);
        }
      }
    }
    return Optional.empty();
  }
}
