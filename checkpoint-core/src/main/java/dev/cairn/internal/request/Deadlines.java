package dev.cairn.internal.request;

import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * When a run stops trying. A deadline cuts off only a store that is failing or silent, because a
 * save that is merely slow is still the best that can be had.
 */
public final class Deadlines {
  /** A preemption notice, and the time after it for which trying is worth while. */
  public record Notice(Instant given, Duration grace) {}

  /** A sync or the joining of many parts can take long on a store that is well. */
  private static final Duration SILENT = Duration.ofMinutes(1);

  private static final Duration SILENT_AFTER_GRACE = Duration.ofSeconds(10);

  private final Supplier<Instant> clock;
  private final Duration limit;
  private volatile Supplier<Optional<Notice>> notice = Optional::empty;
  private volatile Instant lastCommit;
  private volatile @Nullable Instant awaitedSince;

  public Deadlines(Supplier<Instant> clock, Duration limit) {
    this.clock = clock;
    this.limit = limit;
    this.lastCommit = clock.get();
  }

  public Duration limit() {
    return limit;
  }

  /** Returns the silence after which a request is worth making again, well within the limit. */
  public Duration patience() {
    return Collections.min(List.of(SILENT, limit.dividedBy(4)));
  }

  public void heed(Supplier<Optional<Notice>> source) {
    notice = source;
  }

  public boolean hasNotice() {
    return notice.get().isPresent();
  }

  public void committed() {
    lastCommit = clock.get();
  }

  public Duration sinceLastCommit() {
    return Duration.between(lastCommit, clock.get());
  }

  /** Runs a wait of the caller's, which gets the whole limit however old the last commit is. */
  public <T> T awaiting(Io.Call<T> wait) throws IOException {
    awaitedSince = clock.get();
    try {
      return wait.call();
    } finally {
      awaitedSince = null;
    }
  }

  public boolean isGraceOver() {
    return hasPassed(1);
  }

  public boolean isHalfTheGraceOver() {
    return hasPassed(2);
  }

  private boolean hasPassed(int divisorOfGrace) {
    return notice
        .get()
        .filter(
            given ->
                Duration.between(given.given(), Instant.now())
                        .compareTo(given.grace().dividedBy(divisorOfGrace))
                    >= 0)
        .isPresent();
  }

  /** Returns whether a failure is no longer to be tolerated. */
  public boolean isOver() {
    Instant awaited = awaitedSince;
    return isGraceOver()
        || (sinceLastCommit().compareTo(limit) >= 0
            && (awaited == null || Duration.between(awaited, clock.get()).compareTo(limit) >= 0));
  }

  /** Returns whether a store that has been silent for this long counts as failing. */
  public boolean isSilent(Duration silence) {
    Duration enough =
        notice
            .get()
            .filter(unused -> isGraceOver())
            .map(given -> Collections.min(List.of(given.grace(), SILENT_AFTER_GRACE)))
            .orElse(SILENT);
    return silence.compareTo(enough) >= 0 || silence.compareTo(limit) >= 0;
  }
}
