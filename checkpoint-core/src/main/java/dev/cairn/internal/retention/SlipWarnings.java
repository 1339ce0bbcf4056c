package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Claim;
import java.util.List;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Says, once in each start, that a run is being saved from what looks like a mistake. */
final class SlipWarnings {
  private static final Logger log = LoggerFactory.getLogger(SlipWarnings.class);

  private final Claim claim;
  private final Policy policy;
  private boolean toldOfStep;
  private boolean toldOfMetric;
  private boolean toldOfOptimizer;

  SlipWarnings(Claim claim, Policy policy) {
    this.claim = claim;
    this.policy = policy;
  }

  void after(StorageMetadata committed, List<CatalogEntry> entries) {
    List<StorageMetadata> finite =
        Safeguards.finite(
            entries.stream().map(CatalogEntry::metadata).filter(each -> !each.damaged()).toList());
    // A mirror also commits older checkpoints after the newest.
    if (!entries.isEmpty() && entries.get(entries.size() - 1).id().equals(committed.storageId())) {
      Safeguards.furthest(finite.stream().filter(each -> !each.partial()).toList())
          .ifPresent(furthest -> checkStep(committed, furthest));
    }
    if (!toldOfOptimizer
        && policy.slims()
        && !committed.partial()
        && !OptimizerFiles.canBeDropped(committed)) {
      toldOfOptimizer = true;
      log.warn(
          "Run {} is to keep some checkpoints without the optimizer's state, but {} has no file of that alone, so they stay whole. If it has one, name it in the label {}",
          claim.run(),
          committed.storageId(),
          Labels.OPTIMIZER_STATE);
    }
    Set<String> missing = Safeguards.missing(finite, policy);
    Set<String> reported = Safeguards.reported(finite);
    if (!toldOfMetric && !missing.isEmpty() && !reported.isEmpty()) {
      toldOfMetric = true;
      log.warn(
          "Run {} keeps its best by {}, but its checkpoints so far have only {}. Check the spelling. Until a checkpoint has that metric, the run keeps the lowest and the highest by each of the others",
          claim.run(),
          missing,
          reported);
    }
  }

  private void checkStep(StorageMetadata committed, StorageMetadata furthest) {
    if (!toldOfStep && Safeguards.step(furthest) > Safeguards.step(committed)) {
      toldOfStep = true;
      log.warn(
          "Run {} has saved step {}, but had already come to step {}. That checkpoint stays until the run passes it. Unless you have rolled back on purpose, go back to it with: cairn rollback {} {}",
          claim.run(),
          Safeguards.step(committed),
          Safeguards.step(furthest),
          forShell(claim.store().location()),
          forShell(furthest.storageId()));
    }
  }

  private static String forShell(String word) {
    return word.matches("[\\w@%+=:,./-]+") ? word : "'" + word.replace("'", "'\\''") + "'";
  }
}
