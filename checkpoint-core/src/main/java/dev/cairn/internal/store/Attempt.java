package dev.cairn.internal.store;

import dev.cairn.StaleWriterException;
import dev.cairn.internal.format.Json;
import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import java.util.Map;

/**
 * One of a launcher's tries at a job. Its claim names both, so that a retry cannot take the run
 * back from a later job or a later try.
 */
public record Attempt(String job, int number) {
  /** An ordinary start, which takes the run over from anybody. */
  public static final Attempt NONE = new Attempt("", 0);

  private static final int MOST_CLAIMS = 64;

  Map<String, String> fields() {
    return equals(NONE) ? Map.of() : Map.of("job", job, "attempt", Integer.toString(number));
  }

  /** Throws if this job has had the run, and the newest claim is another job's or a later try's. */
  public void checkMayFollow(Tickets claims) throws IOException {
    if (equals(NONE)) {
      return;
    }
    List<Long> newestFirst =
        Tickets.numbers(claims.store().backend().children(claims.prefix())).stream()
            .sorted(Comparator.reverseOrder())
            .limit(MOST_CLAIMS)
            .toList();
    for (long start : newestFirst) {
      Map<String, String> claim =
          claims
              .store()
              .blobs()
              .readSmall(claims.prefix() + start)
              .map(Json::parseStrings)
              .orElse(Map.of());
      if (job.equals(claim.get("job"))) {
        if (start != newestFirst.get(0)
            || Integer.parseInt(claim.getOrDefault("attempt", "0")) > number) {
          throw new StaleWriterException(
              "%s has been taken over since attempt %s of %s was due. This process must stop"
                  .formatted(claims.store().describe(claims.prefix()), number, job));
        }
        return;
      }
    }
  }
}
