package dev.cairn.internal.run;

import dev.cairn.Ranks;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.mirror.Mirror;
import dev.cairn.internal.mirror.MirrorClaim;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.resume.RunStores;
import dev.cairn.internal.save.RunSaves;
import dev.cairn.internal.save.SaveAttempts;
import dev.cairn.internal.save.SeriesWriter;
import dev.cairn.internal.save.UnsavedMeasurements;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Guard;
import dev.cairn.internal.store.Lease;
import dev.cairn.internal.store.Leases;
import dev.cairn.internal.store.OpenStore;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * One process's hold on a run: its claims, its place among the ranks, and the parts that use them.
 */
public final class OpenRun implements Closeable {
  /** How long a run that tolerates no outage of its first store waits for its mirror. */
  private static final Duration MIRROR_PATIENCE = Duration.ofMinutes(10);

  /** What a run stores beside its checkpoints must not hold up its exit. */
  private static final Duration RECORDS_PATIENCE = Duration.ofSeconds(2);

  public final Membership membership;
  public final Deadlines deadlines;
  private final RunSaves saves;
  public final RunResumes resumes;
  final RunStores stores;
  final Events events;
  final @Nullable SeriesWriter series;
  private final SaveAttempts attempts;

  private final OpenStore forRecords;
  private final List<Lease> alive = new ArrayList<>();
  private @Nullable Mirror mirror;
  private boolean closed;

  public OpenRun(RunSettings settings) throws IOException {
    OpenStore store = settings.store;
    OpenStore second = settings.mirror;
    Ranks ranks = settings.ranks != null ? settings.ranks : Ranks.detect();
    stores = new RunStores(settings.name, second == null ? List.of(store) : List.of(store, second));
    if (settings.mustResume) {
      stores.requireCheckpoint();
    }
    events = new Events(settings.listener);
    deadlines =
        new Deadlines(
            store::now, Objects.requireNonNullElse(settings.outageTolerance, MIRROR_PATIENCE));
    attempts =
        new SaveAttempts(store.location(), deadlines, events, settings.outageTolerance != null);

    MirrorClaim claims =
        ranks.isChief() && second != null
            ? MirrorClaim.take(store, second, settings.name, settings.attempt)
            : null;
    Claim claim =
        claims != null
            ? claims.first()
            : ranks.isChief() ? Claim.take(store, settings.name, settings.attempt) : null;
    series =
        claim == null
            ? null
            : new SeriesWriter(
                claim.in(attempts.forSaves(store)),
                settings.policy,
                events,
                attempts.tolerant(),
                this::committed);
    if (series != null) {
      series.retention().prepare(attempts.tolerant());
    }
    if (series != null && claims != null && second != null) {
      mirror =
          new Mirror(
              claims, second, settings.mirrorPolicy, deadlines, events, series.retention()::hold);
    }
    membership =
        Membership.of(
            attempts.forMessages(store),
            attempts.forCollective(store),
            attempts::isOvertaken,
            settings.name,
            ranks,
            claim,
            settings.collective,
            settings.rankTimeout);
    saves =
        new RunSaves(
            store,
            settings.name,
            membership,
            series,
            attempts,
            deadlines,
            events,
            this::checkMirror);
    resumes = new RunResumes(this, settings);
    forRecords = Guard.impatient(store, RECORDS_PATIENCE);
    if (claim != null) {
      for (OpenStore each : stores.stores()) {
        alive.add(
            Leases.ofWriters(Guard.impatient(each, RECORDS_PATIENCE), settings.name)
                .take(Long.toString(claim.start())));
      }
    }
  }

  public void record(long step, Map<String, Double> metrics) {
    StorageMetadata measurement = UnsavedMeasurements.of(step, metrics);
    if (series != null) {
      series.measurements().add(measurement);
    }
  }

  private void committed(StorageMetadata checkpoint) {
    attempts.committed();
    if (mirror != null) {
      mirror.committed(checkpoint);
    }
  }

  void startMirror(@Nullable StorageMetadata resumed) {
    if (mirror != null) {
      mirror.resumed(resumed);
    }
  }

  private void checkMirror() throws StaleWriterException {
    if (mirror != null) {
      mirror.checkCurrent();
    }
  }

  public void awaitMirror() throws IOException {
    if (mirror != null) {
      mirror.await();
    }
  }

  public RunSaves saves() {
    if (closed) {
      throw new IllegalStateException("Run " + stores.run() + " is closed");
    }
    return saves;
  }

  @Override
  public void close() throws IOException {
    closed = true;
    Mirror last = mirror;
    try (Closeable unusedLeases = () -> alive.forEach(Lease::close);
        Closeable unused = last == null ? null : last::close) {
      saves.close();
      if (series != null) {
        series.storeLateMeasurements(forRecords);
      }
    }
  }
}
