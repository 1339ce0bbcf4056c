package dev.cairn.djl.internal.state;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.djl.internal.engine.Gradients;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The gradients that no step has used yet, as in the middle of an accumulation. Each rank has its
 * own, so a sharded save has a family of them for each rank. Most checkpoints have none.
 */
final class PendingGradients {
  private static final Logger log = LoggerFactory.getLogger(PendingGradients.class);
  private static final String FAMILY = "gradients";

  private final Ranks ranks;
  private boolean warned;

  PendingGradients(Ranks ranks) {
    this.ranks = ranks;
  }

  private String ownFamily() {
    return ranks.isChief() ? FAMILY : FAMILY + "-rank" + ranks.rank();
  }

  /** Lays out this rank's gradients of these arrays, in no file at all if none is pending. */
  LiveLayout capture(
      Map<String, NDArray> arrays, int writers, long maxShardBytes, NDManager scope) {
    List<LiveTensor> pending = new ArrayList<>();
    arrays.forEach(
        (name, array) ->
            Gradients.pending(array, scope)
                .ifPresent(found -> pending.add(LiveTensor.of(name, found))));
    LiveLayout layout = new LiveLayout(Ranks.single(), maxShardBytes);
    if (!pending.isEmpty()) {
      layout.add(ownFamily(), pending);
      if (writers < ranks.worldSize() && !warned) {
        warned = true;
        log.warn(
            "Gradients are pending, and this save holds only the chief's. A resume is exact only if all ranks had the same. To keep each rank's own, use sharded(true)");
      }
    }
    return layout;
  }

  /**
   * Gives the arrays this rank's stored gradients, or the chief's if the ranks have changed.
   *
   * @param writers how many ranks wrote the checkpoint
   */
  void load(Checkpoint checkpoint, int writers, Map<String, NDArray> arrays, NDManager scope)
      throws IOException {
    boolean own = writers == ranks.worldSize();
    StoredTensors stored = StoredTensors.open(checkpoint, own ? ownFamily() : FAMILY);
    List<LiveTensor> targets = new ArrayList<>();
    arrays.forEach(
        (name, array) -> {
          Gradients.drop(array);
          if (stored.names().contains(name)) {
            targets.add(LiveTensor.of(name, Gradients.allocate(array, scope)));
          }
        });
    TensorMemory.load(stored, targets, scope);
    if (!own && !targets.isEmpty() && ranks.isChief()) {
      log.warn("Every rank goes on from the chief's pending gradients in {}", checkpoint);
    }
  }
}
