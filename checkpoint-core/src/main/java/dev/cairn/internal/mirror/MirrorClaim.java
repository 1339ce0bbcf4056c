package dev.cairn.internal.mirror;

import dev.cairn.StaleWriterException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Guard;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Tickets;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One start's claim in the mirror, which has the same number as its claim in the first store. */
public final class MirrorClaim {
  private static final Logger log = LoggerFactory.getLogger(MirrorClaim.class);
  private static final Duration SILENT_AT_OPEN = Duration.ofSeconds(10);

  private final Claim first;
  private final byte[] ticket;
  private volatile boolean placed;

  private MirrorClaim(Claim first, byte[] ticket, boolean placed) {
    this.first = first;
    this.ticket = ticket;
    this.placed = placed;
  }

  /**
   * Returns a view for the small requests that a start has to wait for. One failure says little, so
   * each gets a few tries.
   */
  public static OpenStore impatient(OpenStore mirror) {
    return Guard.impatient(mirror, SILENT_AT_OPEN);
  }

  /** Claims both stores, or only the first if the mirror is away and the first has a checkpoint. */
  public static MirrorClaim take(OpenStore store, OpenStore mirror, String run, Attempt attempt)
      throws IOException {
    try {
      return take(Claim.tickets(store, run), Claim.tickets(impatient(mirror), run), run, attempt);
    } catch (IOException e) {
      throw Claim.cannotOpen(store, run, e);
    }
  }

  private static MirrorClaim take(Tickets own, Tickets other, String run, Attempt attempt)
      throws IOException {
    List<RunId> series = new ArrayList<>(new Catalog(own.store()).members(run));
    List<RunId> local = List.copyOf(series);
    byte[] ticket = own.newTicket(attempt);
    long start = Math.max(own.highest(), Claim.lastStart(series));
    boolean read = false;
    boolean reached = true;
    while (true) {
      start = own.after(start, true);
      attempt.checkMayFollow(own);
      try {
        if (reached) {
          series.addAll(new Catalog(other.store()).members(run));
          long highest =
              Math.max(
                  other.highest(), Claim.lastStart(series.subList(local.size(), series.size())));
          read = true;
          if (highest == 0 && !local.isEmpty()) {
            log.warn(
                "The mirror {} has no trace of run {}. If it is not new, see that it is mounted",
                other.store().location(),
                run);
          }
          start = Math.max(start, highest + 1);
          if (!other.store().blobs().create(other.prefix() + start, ticket)) {
            continue;
          }
        }
      } catch (IOException e) {
        reached = false;
        if (read && !series.isEmpty()) {
          log.warn(
              "The mirror {} can be read, but not written yet: {}",
              other.store().location(),
              LocalFiles.reason(e));
        } else {
          goOnWithout(other.store(), own.store(), local, e);
        }
      }
      if (own.store().blobs().create(own.prefix() + start, ticket)) {
        long lastSequence = series.stream().mapToLong(RunId::sequence).max().orElse(0);
        return new MirrorClaim(new Claim(own.store(), run, start, lastSequence), ticket, reached);
      }
    }
  }

  private static void goOnWithout(
      OpenStore mirror, OpenStore store, List<RunId> local, IOException cause) throws IOException {
    String trouble = "its mirror " + mirror.location() + " cannot be reached";
    for (RunId id : local) {
      if (new Catalog(store).isCommitted(id.id())) {
        log.warn(
            "Going on from {} alone, which may be outdated, because {}: {}",
            store.location(),
            trouble,
            LocalFiles.reason(cause));
        return;
      }
    }
    throw new IOException(
        "it has no checkpoint there, and "
            + trouble
            + ", which may have them all: "
            + LocalFiles.reason(cause),
        cause);
  }

  public Claim first() {
    return first;
  }

  boolean isPlaced() {
    return placed;
  }

  /** Places the claim if the mirror was away at the start. */
  void place(OpenStore mirror) throws IOException {
    if (!placed && !mirror.blobs().create(Layout.claims(first.run()) + first.start(), ticket)) {
      throw new StaleWriterException(
          "Run %s in %s has another writer with the same start, %s. This process must stop"
              .formatted(first.run(), mirror.location(), first.start()));
    }
    placed = true;
  }
}
