package dev.cairn.djl.internal.state;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.Checkpoint;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * A copy, on the CPU, of the weights of the best epoch. Every checkpoint holds it, so that ending
 * on those weights does not depend on what retention has kept.
 *
 * <p>When training ends, the copy and the models change places. The last checkpoint then has the
 * best weights as its model, and still all that it takes to train on exactly.
 */
public final class BestWeights {
  /**
   * Its part of {@code training.json}.
   *
   * @param inModel whether the models hold the best weights, and the copy those of the last step
   * @param asInModel the frozen tensors that the stored copy leaves out, because the models have
   *     the same bytes. It is null if there are none.
   */
  record Kept(MeasuredEpoch best, boolean inModel, @Nullable List<String> asInModel) {
    Kept {
      requireNonNull(best);
    }

    String family() {
      return inModel ? "last" : "best";
    }
  }

  private final Function<NDManager, List<LiveTensor>> live;
  private final NDManager manager;
  private List<LiveTensor> copy = List.of();
  private @Nullable Kept kept;

  BestWeights(Function<NDManager, List<LiveTensor>> live, NDManager manager) {
    this.live = live;
    this.manager = manager;
  }

  public Optional<MeasuredEpoch> epoch() {
    return Optional.ofNullable(kept).map(Kept::best);
  }

  public boolean isInModel() {
    return kept != null && kept.inModel();
  }

  /** Copies the models' weights as those of this epoch. */
  public void keep(MeasuredEpoch best) {
    clear();
    copy = copyOfLive();
    kept = new Kept(best, false, null);
  }

  /** Puts the best weights into the models, or those of the last step back. */
  public void putInModel(boolean best) {
    Kept before = kept;
    if (before != null && before.inModel() != best) {
      // All are read before any is written, because several names can stand for one tensor.
      List<LiveTensor> displaced = copyOfLive();
      try (NDManager scope = manager.newSubManager()) {
        copy(copy, live.apply(scope));
      }
      clear();
      copy = displaced;
      kept = new Kept(before.best(), best, null);
    }
  }

  private List<LiveTensor> copyOfLive() {
    try (NDManager scope = manager.newSubManager()) {
      List<LiveTensor> tensors = live.apply(scope);
      List<LiveTensor> copies = allocateLike(tensors);
      copy(tensors, copies);
      return copies;
    }
  }

  private void copy(List<LiveTensor> from, List<LiveTensor> to) {
    for (int i = 0; i < from.size(); i++) {
      TensorMemory.copy(from.get(i).array(), to.get(i).array(), manager);
    }
  }

  private List<LiveTensor> allocateLike(List<LiveTensor> tensors) {
    return tensors.stream()
        .map(
            tensor ->
                new LiveTensor(
                    tensor.name(),
                    TensorMemory.allocate(tensor.info(), Device.cpu(), manager),
                    true,
                    tensor.replicated(),
                    tensor.frozen()))
        .toList();
  }

  /** Adds what the models do not hold too, and returns the record of that. */
  @Nullable Kept addTo(LiveLayout layout, NDManager scope) throws IOException {
    Kept whole = kept;
    if (whole == null) {
      return null;
    }
    Map<TensorInfo, NDArray> frozen = new HashMap<>();
    live.apply(scope).stream()
        .filter(LiveTensor::frozen)
        .forEach(own -> frozen.put(own.info(), own.array()));
    List<LiveTensor> stored = new ArrayList<>();
    List<String> asInModel = new ArrayList<>();
    for (LiveTensor tensor : copy) {
      NDArray own = frozen.get(tensor.info());
      if (own != null && TensorMemory.areEqual(own, tensor.array(), scope)) {
        asInModel.add(tensor.name());
      } else {
        stored.add(tensor);
      }
    }
    layout.add(whole.family(), stored);
    return new Kept(whole.best(), whole.inModel(), asInModel.isEmpty() ? null : asInModel);
  }

  /** Replaces the copy with a checkpoint's, whose models have just been loaded. */
  void load(@Nullable Kept saved, Checkpoint checkpoint) throws IOException {
    clear();
    if (saved != null) {
      try (NDManager scope = manager.newSubManager()) {
        Set<String> asInModel =
            Set.copyOf(Objects.requireNonNullElse(saved.asInModel(), List.of()));
        Predicate<LiveTensor> leftOut = tensor -> asInModel.contains(tensor.name());
        List<LiveTensor> models = live.apply(scope);
        copy = allocateLike(models);
        copy(models.stream().filter(leftOut).toList(), copy.stream().filter(leftOut).toList());
        TensorMemory.load(
            StoredTensors.open(checkpoint, saved.family()),
            copy.stream().filter(leftOut.negate()).toList(),
            scope);
      }
      kept = saved;
    }
  }

  void close() {
    manager.close();
  }

  void clear() {
    copy.forEach(tensor -> tensor.array().close());
    copy = List.of();
    kept = null;
  }
}
