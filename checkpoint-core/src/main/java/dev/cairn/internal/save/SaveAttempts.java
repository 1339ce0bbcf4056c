package dev.cairn.internal.save;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.request.Throttle;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Guard;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.util.Objects;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The only place that repeats a whole save. It tries one at a time: once, or until the run's
 * deadline.
 */
public final class SaveAttempts {
  private static final Logger log = LoggerFactory.getLogger(SaveAttempts.class);

  /** After notice, a periodic save that hangs is in the way of the one that matters. */
  private static final Duration SILENT_AFTER_NOTICE = Duration.ofSeconds(2);

  /** Who waits for a save. */
  enum Kind {
    /** Nobody, and it may be given up for a newer one. */
    BACKGROUND,
    /** Training, which would rather go on without it. */
    OPTIONAL,
    /** The caller, until the deadline. */
    AWAITED
  }

  /**
   * Decides, after a failure that is tolerated, whether the save is still wanted. If so, it pauses
   * first.
   */
  interface Again {
    boolean after(int failures) throws IOException;
  }

  private final Deadlines deadlines;
  private final Events events;
  private final boolean tolerant;
  private final Guard guard;
  private final Throttle warnings = new Throttle();
  private volatile Kind kind = Kind.OPTIONAL;
  private volatile BooleanSupplier overtaken = () -> false;
  private volatile boolean failing;
  private volatile boolean storeIsWell;
  private int missingFiles;
  private volatile @Nullable IOException unsaved;

  public SaveAttempts(String location, Deadlines deadlines, Events events, boolean tolerant) {
    this.deadlines = deadlines;
    this.events = events;
    this.tolerant = tolerant;
    this.guard = new Guard(location, tolerant ? deadlines.patience() : null, this::givesUp);
  }

  public boolean tolerant() {
    return tolerant;
  }

  /** Returns the view of the store through which saves must go. */
  public OpenStore forSaves(OpenStore store) {
    return tolerant ? store.through(guard) : store;
  }

  /** Returns the view for what the ranks tell each other within one save. */
  public OpenStore forMessages(OpenStore store) {
    return store.through(
        guard.repeating(waited -> tolerant && !isOvertaken() && !deadlines.isOver()));
  }

  /** Returns the view for a collective, which runs beside the saves and must wait an outage out. */
  public OpenStore forCollective(OpenStore store) {
    Predicate<Duration> over =
        waited -> !tolerant || waited.compareTo(deadlines.limit()) >= 0 || deadlines.isGraceOver();
    Guard own =
        new Guard(
            store.location(),
            tolerant ? deadlines.patience() : null,
            (silence, waited) -> over.test(silence) && deadlines.isSilent(silence));
    return store.through(own.repeating(over.negate()));
  }

  /** Returns whether the try that is running must make way for a last save. */
  public boolean isOvertaken() {
    return tolerant && kind == Kind.BACKGROUND && overtaken.getAsBoolean();
  }

  /**
   * Returns whether a newer save must go first, however good the failing one is. That is so when
   * half the grace has gone, or half the limit on a save that fails although its store answers.
   */
  boolean isInTheWay() {
    return deadlines.isHalfTheGraceOver()
        || (storeIsWell
            && deadlines.sinceLastCommit().multipliedBy(2).compareTo(deadlines.limit()) >= 0);
  }

  void aboutToBegin() {
    guard.endIdleness();
  }

  boolean isFailing() {
    return failing;
  }

  /**
   * Returns whether the running try gets on, so that waiting for it costs no more than a save. A
   * writer can also hang in its draft's directory, with no request open.
   */
  boolean isAtWork() {
    return !deadlines.hasNotice()
        && guard.silence().compareTo(Guard.NOTABLE) < 0
        && guard.sinceLastSign().compareTo(deadlines.patience()) < 0;
  }

  private boolean givesUp(Duration silence, Duration waited) {
    boolean silentAlready = silence.minus(waited).compareTo(deadlines.patience()) >= 0;
    return (isOvertaken() && silence.compareTo(SILENT_AFTER_NOTICE) >= 0)
        || (kind == Kind.OPTIONAL && silentAlready)
        || (deadlines.isSilent(silence) && deadlines.isOver());
  }

  /** Notes a commit. What is left of the save is only clean-up, and not worth waiting for. */
  public void committed() {
    deadlines.committed();
    guard.recovered();
    failing = false;
    missingFiles = 0;
    unsaved = null;
    kind = Kind.OPTIONAL;
  }

  /** Returns whether the run would go on after this failure. */
  boolean tolerates(Exception failure) {
    return tolerant
        && mayRecover(failure)
        && !Thread.currentThread().isInterrupted()
        && (isOvertaken() || !deadlines.isOver());
  }

  /**
   * What the writer asked for may be wrong, gone or damaged, and no store that comes back would
   * mend that.
   */
  private boolean mayRecover(Exception failure) {
    return failure instanceof IOException
        && causes(failure)
            .noneMatch(
                cause ->
                    cause instanceof StaleWriterException
                        || cause instanceof IllegalArgumentException)
        && !(failure instanceof CheckpointNotFoundException
            || failure instanceof CorruptCheckpointException
            || failure instanceof UnsupportedFormatException)
        // A clean-up can take a draft's own files, but not time after time.
        && !(lacksFile(failure) && missingFiles > 1);
  }

  private static boolean lacksFile(Exception failure) {
    return causes(failure).anyMatch(NoSuchFileException.class::isInstance);
  }

  private static Stream<Throwable> causes(Throwable failure) {
    return Stream.iterate(failure, Objects::nonNull, Throwable::getCause).limit(2);
  }

  /**
   * Tries a save until it is committed, or no longer wanted.
   *
   * @param mustMakeWay says whether a last save is waiting for this one to give up
   */
  Saved run(
      Kind how, long step, BooleanSupplier mustMakeWay, Io.Call<StorageMetadata> save, Again again)
      throws IOException {
    long start = System.nanoTime();
    long silences = guard.silences();
    overtaken = mustMakeWay;
    for (int failures = 0; ; ) {
      kind = how;
      long failedRequests = guard.failures();
      try {
        StorageMetadata saved = save.call();
        if (failures > 0) {
          log.info("The store is back, and {} is committed", saved);
        }
        Duration took = Duration.ofNanos(System.nanoTime() - start);
        events.tell(listener -> listener.saved(saved, took));
        return new Saved(saved, took, failures > 0 || guard.silences() > silences);
      } catch (IOException | RuntimeException e) {
        failing = true;
        storeIsWell = guard.failures() == failedRequests;
        missingFiles += lacksFile(e) ? 1 : 0;
        events.tell(listener -> listener.saveFailed(e, deadlines.sinceLastCommit()));
        IOException failure = tolerate(e, step);
        if (!again.after(++failures)) {
          unsaved = failure;
          return new Saved(null, Duration.ofNanos(System.nanoTime() - start), true);
        }
      }
    }
  }

  private IOException tolerate(Exception thrown, long step) throws IOException {
    Exception failure =
        tolerant && thrown instanceof UncheckedIOException wrapped
            ? requireNonNull(wrapped.getCause())
            : thrown;
    if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    }
    String age = Durations.format(deadlines.sinceLastCommit());
    if (!tolerates(failure)) {
      unsaved = null;
      missingFiles = 0;
      if (tolerant && deadlines.isOver()) {
        log.error("Giving up the save of step {}, with no commit for {}", step, age);
      }
      throw (IOException) failure;
    } else if (warnings.admits()) {
      log.warn(
          "The save of step {} failed, and the run goes on trying. There has been no commit for {}, and the limit is {}: {}",
          step,
          age,
          deadlines.hasNotice()
              ? "the grace of the preemption notice"
              : Durations.format(deadlines.limit()),
          LocalFiles.reason(failure));
    }
    return (IOException) failure;
  }

  /**
   * Throws, once, the failure of a save that was given up and that no later commit has made good.
   */
  void checkSaved() throws IOException {
    IOException failure = unsaved;
    unsaved = null;
    if (failure != null) {
      throw failure;
    }
  }
}
