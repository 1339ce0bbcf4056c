package dev.cairn.internal.resume;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.read.UnreadBlocks;
import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.retention.RunRetention;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Brings every rank of a group to the same checkpoint: the newest that loads on all of them. */
public final class Resumption<T> {
  private static final Logger log = LoggerFactory.getLogger(Resumption.class);

  /** What was loaded, and from where. */
  public record Loaded<T>(OpenCheckpoint checkpoint, T value) {}

  private record Worst(LoadAttempt.Outcome outcome, int rank, String reason) {}

  private static final String IN_MIRROR = "/";
  private static final int MIRROR_TRIES = 3;

  private final RunStores stores;
  private final RankGroup group;
  private final Io.Mapping<OpenCheckpoint, T> loader;
  private final ResumeSources sources;
  private final @Nullable RunRetention retention;
  private @Nullable OpenCheckpoint checkpoint;
  private int source;

  /**
   * Prepares to load.
   *
   * @param retention the chief's, which records damage; null on other ranks
   */
  public Resumption(
      RunStores stores,
      RankGroup group,
      ResumeSources sources,
      Io.Mapping<OpenCheckpoint, T> loader,
      @Nullable RunRetention retention) {
    this.stores = stores;
    this.group = group;
    this.sources = sources;
    this.loader = loader;
    this.retention = retention;
  }

  private OpenStore store() {
    return stores.stores().get(source);
  }

  public Optional<Loaded<T>> run() throws IOException {
    while (true) {
      checkpoint = null;
      String proposal = group.fromChief(this::propose);
      if (proposal.isEmpty()) {
        return Optional.empty();
      }
      source = proposal.startsWith(IN_MIRROR) ? 1 : 0;
      String id = proposal.replace(IN_MIRROR, "");
      LoadAttempt<T> mine = attempt(id);
      Worst verdict = agree(mine, id);
      if (verdict.outcome() == LoadAttempt.Outcome.LOADED) {
        UnreadBlocks unread = new UnreadBlocks(open(id), group.ranks(), group::allGather);
        LoadAttempt<Boolean> rest =
            persisting(
                () -> {
                  unread.verify();
                  return true;
                });
        verdict = agree(rest, id);
      }
      switch (verdict.outcome()) {
        case LOADED -> {
          accept(open(id));
          return Optional.of(new Loaded<>(open(id), mine.valueOrThrow()));
        }
        case DAMAGED -> reject(id, verdict.reason());
        default -> vanished(id, verdict);
      }
    }
  }

  /** The mirror is far away, and one failed request there must not cost a start. */
  private <V> LoadAttempt<V> persisting(Io.Call<V> load) throws IOException {
    for (int tries = 1; ; tries++) {
      LoadAttempt<V> attempt = LoadAttempt.of(load);
      if (source == 0
          || tries == MIRROR_TRIES
          || attempt.outcome() != LoadAttempt.Outcome.FAILED
          || !(attempt.failure() instanceof IOException)) {
        return attempt;
      }
      Backoff.pause(tries);
    }
  }

  private LoadAttempt<T> attempt(String id) throws IOException {
    LoadAttempt<T> attempt = persisting(() -> loader.apply(open(id)));
    return checkpoint != null && checkpoint.id().equals(id) ? attempt.blaming(checkpoint) : attempt;
  }

  private String propose() throws IOException {
    Optional<ResumeSources.Choice> choice = sources.next();
    checkpoint = choice.map(ResumeSources.Choice::checkpoint).orElse(null);
    return choice
        .map(next -> (next.store() == 0 ? "" : IN_MIRROR) + next.checkpoint().id())
        .orElse("");
  }

  private OpenCheckpoint open(String id) throws IOException {
    if (checkpoint == null || !checkpoint.id().equals(id)) {
      checkpoint = new OpenCheckpoint(store(), id);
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
      LoaderFailure.rethrow(requireNonNull(mine.failure()), store(), id);
    } else if (worst.outcome() == LoadAttempt.Outcome.FAILED) {
      throw new IOException(
          "Rank "
              + worst.rank()
              + " could not load "
              + store().describe(id)
              + ": "
              + worst.reason());
    }
    return worst;
  }

  private void accept(OpenCheckpoint loaded) throws IOException {
    sources.of(source).loaded(loaded);
    String id = loaded.id();
    if (retention != null && source == 0) {
      retention.setDamaged(id, false);
    }
    if (retention != null && loaded.notes().damaged()) {
      store().tidy(Layout.notes(id), () -> new Annotator(store()).clearDamage(id));
    }
  }

  private void reject(String id, String reason) {
    sources.of(source).damaged(id, reason);
    if (retention != null) {
      if (source == 0) {
        retention.setDamaged(id, true);
      }
      try {
        new Annotator(store()).noteDamage(id, reason);
      } catch (IOException e) {
        log.warn(
            "Cannot record that {} is damaged: {}", store().describe(id), LocalFiles.reason(e));
      }
    }
  }

  /** If it is still there, a rank cannot see the store, and an older checkpoint is no answer. */
  private void vanished(String id, Worst verdict) throws IOException {
    group.fromChief(
        () -> {
          if (new Catalog(store()).isCommitted(id)) {
            throw new IOException(
                "%s exists, but loading it on rank %s gave: %s. Do all ranks use the same store?"
                    .formatted(store().describe(id), verdict.rank(), verdict.reason()));
          }
          return "";
        });
    sources.of(source).vanished(id);
  }
}
