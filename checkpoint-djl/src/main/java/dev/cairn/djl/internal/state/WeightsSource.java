package dev.cairn.djl.internal.state;

import dev.cairn.Checkpoint;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.Set;

/** Where one model's weights are: a checkpoint, a directory, a file or an index. */
public final class WeightsSource {
  private interface Opener<T> {
    T open() throws IOException;
  }

  private final Object place;
  private final String model;
  private final Opener<Tensors> tensors;
  private final Opener<TrainingRecord> record;

  private WeightsSource(
      Object place, String model, Opener<Tensors> tensors, Opener<TrainingRecord> record) {
    this.place = place;
    this.model = model;
    this.tensors = tensors;
    this.record = record;
  }

  /** Takes an empty name for the checkpoint's first model. */
  public static WeightsSource of(Checkpoint checkpoint, String model) {
    return new WeightsSource(
        checkpoint,
        model,
        () -> Tensors.of(checkpoint, ModelSetup.family(model, ModelState.FAMILY)),
        () -> TrainingRecord.read(checkpoint));
  }

  public static WeightsSource of(Path path) {
    return new WeightsSource(path, "", () -> Tensors.of(path), () -> TrainingRecord.read(path));
  }

  StoredTensors open() throws IOException {
    return new StoredTensors(tensors.open());
  }

  boolean isOfRun(String run) {
    return place instanceof Checkpoint checkpoint
        && checkpoint.metadata().run().filter(run::equals).isPresent();
  }

  /** Checks files against their checksums, where there are any. */
  void verify(Set<String> files) throws IOException {
    if (place instanceof Checkpoint checkpoint) {
      checkpoint.verify(files::contains);
    }
  }

  /** Returns what a checkpointer has recorded about the model, if one wrote these weights. */
  Optional<ModelRecord.Details> details() throws IOException {
    try {
      return Optional.ofNullable(record.open().allModels().get(model)).map(ModelRecord::details);
    } catch (IncompatibleCheckpointException | UnsupportedFormatException notOurs) {
      return Optional.empty();
    }
  }

  @Override
  public String toString() {
    return place.toString();
  }
}
