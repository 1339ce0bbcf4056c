package dev.cairn.djl.internal.state;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import dev.cairn.Checkpoint;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.djl.internal.tensors.StoredTensors;
import dev.cairn.djl.internal.tensors.TensorFiles;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Loads a model's parameters alone, from a checkpoint or from plain safetensors files. */
public final class WeightsLoader {
  private interface Opener {
    StoredTensors open() throws IOException;
  }

  private final Object where;
  private final Opener opener;

  public WeightsLoader(Checkpoint checkpoint) {
    where = checkpoint;
    opener = () -> openModel(new TensorFiles.InCheckpoint(checkpoint));
  }

  public WeightsLoader(Path path) {
    where = path;
    opener =
        () ->
            Files.isDirectory(path)
                ? openModel(new TensorFiles.InDirectory(path.toAbsolutePath()))
                : StoredTensors.openFile(path.toAbsolutePath());
  }

  private static StoredTensors openModel(TensorFiles files) throws IOException {
    if (!StoredTensors.exists(files, ModelState.FAMILY)) {
      throw new NoSuchFileException(
          files.toString(), null, "it has no model.safetensors and no index of shards");
    }
    return StoredTensors.open(files, ModelState.FAMILY);
  }

  /**
   * Returns the model's names for what was loaded.
   *
   * @param names gives the stored name for each of the model's
   * @param only selects among the model's names, or is null if all must match one to one
   */
  public List<String> loadInto(
      Model model, UnaryOperator<String> names, @Nullable Predicate<String> only, boolean onePass)
      throws IOException {
    StoredTensors stored = opener.open();
    try (NDManager scope = model.getNDManager().newSubManager();
        ModelState state = new ModelState(model.getBlock(), scope)) {
      List<LiveTensor> chosen =
          state.tensors(scope).stream().filter(t -> only == null || only.test(t.name())).toList();
      if (chosen.isEmpty()) {
        throw new IncompatibleCheckpointException(
            where.toString(), List.of("no parameter is selected"));
      }
      List<LiveTensor> targets =
          chosen.stream().map(t -> LiveTensor.of(names.apply(t.name()), t.array())).toList();
      // DJL's BatchNorm has no use for PyTorch's count of batches.
      List<String> differences =
          stored.differences(targets, name -> only != null || name.endsWith("num_batches_tracked"));
      if (!differences.isEmpty()) {
        throw new IncompatibleCheckpointException(where.toString(), differences);
      }
      if (!onePass) {
        stored.verify(targets);
      }
      try {
        TensorMemory.load(stored, targets, scope);
      } catch (IOException | RuntimeException e) {
        TensorMemory.fillWithNaN(targets, scope);
        throw e;
      }
      return chosen.stream().map(LiveTensor::name).toList();
    }
  }
}
