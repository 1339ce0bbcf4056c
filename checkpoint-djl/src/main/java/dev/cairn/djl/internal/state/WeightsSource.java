package dev.cairn.djl.internal.state;

import dev.cairn.Checkpoint;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.tensors.Shard;
import dev.cairn.djl.internal.tensors.StoredTensors;
import dev.cairn.djl.internal.tensors.TensorFiles;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Where one model's weights are: a checkpoint, a directory, a file or an index. */
public final class WeightsSource {
  private static final int MOST_LISTED = 10;

  private interface Opener {
    StoredTensors open() throws IOException;
  }

  private final @Nullable TensorFiles files;
  private final String model;
  private final Opener opener;
  private final String description;

  private WeightsSource(
      @Nullable TensorFiles files, String model, Opener opener, String description) {
    this.files = files;
    this.model = model;
    this.opener = opener;
    this.description = description;
  }

  /** Takes an empty name for the checkpoint's first model. */
  public static WeightsSource of(Checkpoint checkpoint, String model) {
    return of(new TensorFiles.InCheckpoint(checkpoint), model);
  }

  public static WeightsSource of(Path path) {
    return Files.isDirectory(path)
        ? of(new TensorFiles.InDirectory(path.toAbsolutePath()), "")
        : new WeightsSource(
            null, "", () -> StoredTensors.openFile(path.toAbsolutePath()), path.toString());
  }

  private static WeightsSource of(TensorFiles files, String model) {
    return new WeightsSource(
        files,
        model,
        () -> open(files, ModelSetup.family(model, ModelState.FAMILY)),
        files.toString());
  }

  private static StoredTensors open(TensorFiles files, String family) throws IOException {
    if (StoredTensors.exists(files, family)) {
      return StoredTensors.open(files, family);
    }
    Set<String> names = files.names();
    throw new NoSuchFileException(
        files.toString(),
        null,
        "it has no %s%s and no index of shards, only %s%s"
            .formatted(
                family,
                Shard.EXTENSION,
                names.stream().sorted().limit(MOST_LISTED).toList(),
                names.size() > MOST_LISTED ? " and more" : ""));
  }

  StoredTensors open() throws IOException {
    return opener.open();
  }

  /** Returns what a checkpointer has recorded about the model, if one wrote these weights. */
  Optional<ModelRecord.Details> details() throws IOException {
    if (files == null) {
      return Optional.empty();
    }
    try {
      return Optional.ofNullable(TrainingRecord.read(files).allModels().get(model))
          .map(ModelRecord::details);
    } catch (IncompatibleCheckpointException | UnsupportedFormatException notOurs) {
      return Optional.empty();
    }
  }

  @Override
  public String toString() {
    return description;
  }
}
