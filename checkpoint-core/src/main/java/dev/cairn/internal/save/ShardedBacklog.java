package dev.cairn.internal.save;

import dev.cairn.internal.format.RunId;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.save.QueuedSave.Phase;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.jspecify.annotations.Nullable;

/**
 * Keeps the ranks' queues in step, in a run that tolerates outages. A sharded save is dropped or
 * repeated by all ranks or by none. The save thread must not use the collective, so the ranks meet
 * about that in calls that they make together anyway.
 */
final class ShardedBacklog {
  private static final String SAVED = "SAVED";
  private static final String DROP = "DROP";
  private static final String BUSY = "busy";

  private final SaveQueue queue;
  private final RankGroup group;
  private final Deadlines deadlines;

  /** Whether any rank may still have a sharded save. It changes at the same call on every rank. */
  private boolean open;

  private volatile String lastSaved = "";

  ShardedBacklog(SaveQueue queue, RankGroup group, Deadlines deadlines) {
    this.queue = queue;
    this.group = group;
    this.deadlines = deadlines;
  }

  void admitted() {
    open = true;
  }

  void saved(String id) {
    lastSaved = id;
  }

  /** A meeting holds this rank's queue, so it must not begin while the chief waits for a save. */
  void awaitChief() throws IOException {
    if (open) {
      group.gather("");
    }
  }

  /** Returns when no rank has a sharded save left. */
  void drain(@Nullable Map<String, Double> coming) throws IOException {
    for (int meetings = 1; open; meetings++) {
      meet(deadlines.hasNotice() ? coming : null);
      // Another rank may have stalled, and this one's save be waiting for it.
      queue.awaitTurn(open ? Backoff.millis(meetings) : 0);
    }
  }

  /**
   * Settles what can be settled now.
   *
   * @param coming the metrics of a newer save, if one is about to be made
   */
  void meet(@Nullable Map<String, Double> coming) throws IOException {
    if (!open) {
      return;
    } else if (queue.hasStalled() || (coming != null && queue.saves().size() > 1)) {
      queue.learnMetrics(queue.saves());
    }
    queue.hold(true);
    try {
      Map<String, QueuedSave> own = new HashMap<>();
      StringJoiner report = new StringJoiner(" ").add(lastSaved + "=" + SAVED);
      for (QueuedSave save : queue.saves()) {
        if (save.shards != null) {
          own.put(save.shards.id(), save);
          report.add(save.shards.id() + "=" + queue.phaseOf(save));
        }
      }
      Map<String, String> verdicts =
          parse(group.decide(report.toString(), said -> decide(said, own, coming)));
      open = verdicts.containsKey(BUSY);
      own.forEach((id, save) -> follow(save, verdicts.get(id)));
    } finally {
      queue.hold(false);
    }
  }

  private static Map<String, String> parse(String pairs) {
    Map<String, String> parsed = new HashMap<>();
    Arrays.stream(pairs.split(" ", -1))
        .map(pair -> pair.split("=", 2))
        .filter(pair -> pair.length == 2)
        .forEach(pair -> parsed.put(pair[0], pair[1]));
    return parsed;
  }

  /**
   * The chief's verdict on a save is that it is saved, that it is dropped, or the id of its next
   * try.
   */
  private String decide(
      List<String> said, Map<String, QueuedSave> own, @Nullable Map<String, Double> coming)
      throws IOException {
    Map<String, List<String>> phases = new HashMap<>();
    said.forEach(
        report ->
            parse(report)
                .forEach(
                    (id, phase) ->
                        phases.computeIfAbsent(id, any -> new ArrayList<>()).add(phase)));
    StringJoiner verdicts = new StringJoiner(" ");
    for (Map.Entry<String, List<String>> save : phases.entrySet()) {
      if (!save.getValue().stream().allMatch(SAVED::equals)) {
        verdicts.add(BUSY + "=");
        QueuedSave queued = own.get(save.getKey());
        String verdict =
            save.getValue().contains(SAVED)
                ? SAVED
                : queued == null || save.getValue().size() < said.size()
                    ? DROP
                    : verdictOn(queued, save.getKey(), save.getValue(), coming);
        verdicts.add(save.getKey() + "=" + verdict);
      }
    }
    return verdicts.toString();
  }

  private String verdictOn(
      QueuedSave save, String id, List<String> phases, @Nullable Map<String, Double> coming)
      throws IOException {
    boolean stalled = phases.stream().allMatch(Phase.STALLED.name()::equals);
    if (!stalled
        && !(coming != null
            && queue.saves().indexOf(save) > 0
            && phases.stream().allMatch(Phase.WAITING.name()::equals))) {
      return "";
    }
    boolean newest = coming == null && queue.saves().size() == 1;
    Map<String, Double> rival = coming == null ? Map.of() : coming;
    if (!newest && !(stalled ? queue.holdsItsPlace(save, rival) : queue.isBest(save, rival))) {
      return DROP;
    }
    // It keeps its place in the series, before the save that waits behind it.
    return stalled ? RunId.withNewSuffix(id) : "";
  }

  private void follow(QueuedSave save, @Nullable String verdict) {
    if (DROP.equals(verdict)) {
      queue.drop(save);
    } else if (verdict != null
        && !verdict.isEmpty()
        && save.shards != null
        && queue.phaseOf(save) == Phase.STALLED) {
      if (verdict.equals(SAVED)) {
        save.shards.wasSaved();
      } else {
        save.shards.startOver(verdict);
      }
      queue.resume(save);
    }
  }
}
