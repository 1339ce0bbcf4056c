package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.BitSet;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Brings every rank of a group to the same checkpoint: the newest that loads on all of them. */
final class Resumption<T> {
  private static final Logger log = LoggerFactory.getLogger(Resumption.class);

  /** What was loaded, and from where. */
  record Loaded<T>(String id, T value) {}

  private record Verdict(Attempt.Outcome outcome, int rank, String reason) {}

  private final Root root;
  private final Group group;
  private final Run.Loader<T> loader;
  private final Candidates candidates;
  private final @Nullable Housekeeper housekeeper;
  private @Nullable Checkpoint checkpoint;

  /**
   * Prepares to load.
   *
   * @param housekeeper the writer's, which records damage; null on other ranks
   */
  Resumption(
      Root root,
      Group group,
      Candidates candidates,
      Run.Loader<T> loader,
      @Nullable Housekeeper housekeeper) {
    this.root = root;
    this.group = group;
    this.candidates = candidates;
    this.loader = loader;
    this.housekeeper = housekeeper;
  }

  Optional<Loaded<T>> run() throws IOException {
    while (true) {
      String id = group.fromChief(this::propose);
      if (id.isEmpty()) {
        return Optional.empty();
      }
      Attempt<T> mine = attempt(id);
      Verdict verdict = agree(mine, id);
      if (verdict.outcome() == Attempt.Outcome.LOADED) {
        List<StoredFile> unread = shareOfUnread();
        BlockReader reader = open(id).reader();
        Attempt<Boolean> rest =
            Attempt.of(
                () -> {
                  reader.verify(reader.unverified(unread));
                  return true;
                });
        verdict = agree(rest, id);
      }
      switch (verdict.outcome()) {
        case LOADED -> {
          accept(open(id));
          return Optional.of(new Loaded<>(id, mine.valueOrThrow()));
        }
        case DAMAGED -> reject(id, verdict.reason());
        default -> vanished(id, verdict);
      }
    }
  }

  private Attempt<T> attempt(String id) {
    Attempt<T> attempt = Attempt.of(() -> loader.load(open(id)));
    return checkpoint != null && checkpoint.metadata().storageId().equals(id)
        ? attempt.blaming(checkpoint)
        : attempt;
  }

  private String propose() throws IOException {
    checkpoint = candidates.next().orElse(null);
    return checkpoint == null ? "" : checkpoint.metadata().storageId();
  }

  private Checkpoint open(String id) throws IOException {
    if (checkpoint == null || !checkpoint.metadata().storageId().equals(id)) {
      checkpoint = Checkpoint.open(root, id);
    }
    return checkpoint;
  }

  /** Returns the worst outcome among the ranks, and throws on all of them if that is a failure. */
  private Verdict agree(Attempt<?> mine, String id) throws IOException {
    List<String> all = group.gather(mine.outcome() + " " + mine.reason());
    Verdict worst = new Verdict(Attempt.Outcome.LOADED, 0, "");
    for (int rank = 0; rank < all.size(); rank++) {
      String[] parts = all.get(rank).split(" ", 2);
      Attempt.Outcome outcome = Attempt.Outcome.valueOf(parts[0]);
      if (outcome.compareTo(worst.outcome()) > 0) {
        worst = new Verdict(outcome, rank, parts[1]);
      }
    }
    if (mine.outcome() == Attempt.Outcome.FAILED) {
      mine.valueOrThrow();
    } else if (worst.outcome() == Attempt.Outcome.FAILED) {
      throw new IOException(
          "Rank " + worst.rank() + " could not load " + root.describe(id) + ": " + worst.reason());
    }
    return worst;
  }

  /** Returns the files that this rank began to read, and its share of those that no rank did. */
  private List<StoredFile> shareOfUnread() throws IOException {
    Checkpoint opened = requireNonNull(checkpoint);
    List<StoredFile> files = opened.files(name -> true);
    BitSet mine = new BitSet();
    for (int i = 0; i < files.size(); i++) {
      mine.set(i, opened.reader().wasRead(files.get(i).name()));
    }
    BitSet anyones = new BitSet();
    group.allGather(mine.toByteArray()).forEach(bits -> anyones.or(BitSet.valueOf(bits)));
    Ranks ranks = group.ranks();
    return IntStream.range(0, files.size())
        .filter(i -> mine.get(i) || (!anyones.get(i) && i % ranks.worldSize() == ranks.rank()))
        .mapToObj(files::get)
        .toList();
  }

  private void accept(Checkpoint loaded) throws IOException {
    candidates.loaded(loaded);
    if (housekeeper != null && loaded.notes().damaged()) {
      String id = loaded.metadata().storageId();
      root.tidy(Layout.notes(id), () -> new Annotator(root).clearDamage(id));
    }
  }

  private void reject(String id, String reason) {
    candidates.damaged(id, reason);
    if (housekeeper != null) {
      housekeeper.leaveAlone(id);
      try {
        new Annotator(root).noteDamage(id, reason);
      } catch (IOException e) {
        log.warn("Cannot record that {} is damaged: {}", root.describe(id), LocalFiles.reason(e));
      }
    }
  }

  /** If it is still there, a rank cannot see the store, and an older checkpoint is no answer. */
  private void vanished(String id, Verdict verdict) throws IOException {
    group.fromChief(
        () -> {
          if (new Catalog(root).isCommitted(id)) {
            throw new IOException(
                "%s exists, but loading it on rank %s gave: %s. Do all ranks use the same store?"
                    .formatted(root.describe(id), verdict.rank(), verdict.reason()));
          }
          return "";
        });
    candidates.vanished();
  }
}
