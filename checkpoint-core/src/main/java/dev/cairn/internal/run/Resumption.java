package dev.cairn.internal.run;

import static java.util.Objects.requireNonNull;

import dev.cairn.Ranks;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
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
public final class Resumption<T> {
  private static final Logger log = LoggerFactory.getLogger(Resumption.class);

  /** What was loaded, and from where. */
  public record Loaded<T>(String id, T value) {}

  private record Worst(LoadAttempt.Outcome outcome, int rank, String reason) {}

  private final OpenStore store;
  private final RankGroup group;
  private final Io.Mapping<OpenCheckpoint, T> loader;
  private final ResumeCandidates candidates;
  private final @Nullable RunRetention retention;
  private @Nullable OpenCheckpoint checkpoint;

  /**
   * Prepares to load.
   *
   * @param writer the chief's side of the run, which records damage; null on other ranks
   */
  public Resumption(
      OpenStore store,
      RankGroup group,
      ResumeCandidates candidates,
      Io.Mapping<OpenCheckpoint, T> loader,
      @Nullable SeriesWriter writer) {
    this.store = store;
    this.group = group;
    this.candidates = candidates;
    this.loader = loader;
    this.retention = writer == null ? null : writer.retention();
  }

  public Optional<Loaded<T>> run() throws IOException {
    while (true) {
      String id = group.fromChief(this::propose);
      if (id.isEmpty()) {
        return Optional.empty();
      }
      LoadAttempt<T> mine = attempt(id);
      Worst verdict = agree(mine, id);
      if (verdict.outcome() == LoadAttempt.Outcome.LOADED) {
        List<StoredFile> unread = shareOfUnread();
        OpenCheckpoint loaded = open(id);
        LoadAttempt<Boolean> rest =
            LoadAttempt.of(
                () -> {
                  loaded.verifyUnread(unread);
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

  private LoadAttempt<T> attempt(String id) {
    LoadAttempt<T> attempt = LoadAttempt.of(() -> loader.apply(open(id)));
    return checkpoint != null && checkpoint.id().equals(id) ? attempt.blaming(checkpoint) : attempt;
  }

  private String propose() throws IOException {
    checkpoint = candidates.next().orElse(null);
    return checkpoint == null ? "" : checkpoint.id();
  }

  private OpenCheckpoint open(String id) throws IOException {
    if (checkpoint == null || !checkpoint.id().equals(id)) {
      checkpoint = new OpenCheckpoint(store, id);
    }
    return checkpoint;
  }

  /** Returns the worst outcome among the ranks, and throws on all of them if that is a failure. */
  private Worst agree(LoadAttempt<?> mine, String id) throws IOException {
    List<String> all = group.gather(mine.outcome() + " " + mine.reason());
    Worst worst = new Worst(LoadAttempt.Outcome.LOADED, 0, "");
    for (int rank = 0; rank < all.size(); rank++) {
      String[] parts = all.get(rank).split(" ", 2);
      LoadAttempt.Outcome outcome = LoadAttempt.Outcome.valueOf(parts[0]);
      if (outcome.compareTo(worst.outcome()) > 0) {
        worst = new Worst(outcome, rank, parts[1]);
      }
    }
    if (mine.outcome() == LoadAttempt.Outcome.FAILED) {
      mine.valueOrThrow();
    } else if (worst.outcome() == LoadAttempt.Outcome.FAILED) {
      throw new IOException(
          "Rank " + worst.rank() + " could not load " + store.describe(id) + ": " + worst.reason());
    }
    return worst;
  }

  /** Returns the files that this rank began to read, and its share of those that no rank did. */
  private List<StoredFile> shareOfUnread() throws IOException {
    OpenCheckpoint opened = requireNonNull(checkpoint);
    List<StoredFile> files = opened.files(name -> true);
    BitSet mine = new BitSet();
    for (int i = 0; i < files.size(); i++) {
      mine.set(i, opened.wasRead(files.get(i)));
    }
    BitSet anyones = new BitSet();
    group.allGather(mine.toByteArray()).forEach(bits -> anyones.or(BitSet.valueOf(bits)));
    Ranks ranks = group.ranks();
    return IntStream.range(0, files.size())
        .filter(i -> mine.get(i) || (!anyones.get(i) && i % ranks.worldSize() == ranks.rank()))
        .mapToObj(files::get)
        .toList();
  }

  private void accept(OpenCheckpoint loaded) throws IOException {
    candidates.loaded(loaded);
    String id = loaded.id();
    if (retention != null) {
      retention.setDamaged(id, false);
    }
    if (retention != null && loaded.notes().damaged()) {
      store.tidy(Layout.notes(id), () -> new Annotator(store).clearDamage(id));
    }
  }

  private void reject(String id, String reason) {
    candidates.damaged(id, reason);
    if (retention != null) {
      retention.setDamaged(id, true);
      try {
        new Annotator(store).noteDamage(id, reason);
      } catch (IOException e) {
        log.warn("Cannot record that {} is damaged: {}", store.describe(id), LocalFiles.reason(e));
      }
    }
  }

  /** If it is still there, a rank cannot see the store, and an older checkpoint is no answer. */
  private void vanished(String id, Worst verdict) throws IOException {
    group.fromChief(
        () -> {
          if (new Catalog(store).isCommitted(id)) {
            throw new IOException(
                "%s exists, but loading it on rank %s gave: %s. Do all ranks use the same store?"
                    .formatted(store.describe(id), verdict.rank(), verdict.reason()));
          }
          return "";
        });
    candidates.vanished(id);
  }
}
