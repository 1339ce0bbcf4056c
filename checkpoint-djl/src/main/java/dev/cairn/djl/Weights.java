package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.nn.Block;
import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.djl.internal.engine.Conversion;
import dev.cairn.djl.internal.state.ModelSetup;
import dev.cairn.djl.internal.state.TorchNames;
import dev.cairn.djl.internal.state.WeightsLoader;
import dev.cairn.djl.internal.state.WeightsSource;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;

/**
 * Loads weights alone, for inference or a warm start, from a checkpoint or from safetensors files
 * that any program wrote. Immutable: each setting returns a copy.
 *
 * <pre>{@code
 * Run.reader(storage, "mnist").best("val_acc", MAX, found -> Weights.of(found).loadInto(model));
 *
 * Weights.of(Path.of("model.safetensors")).named(Weights::torchName).loadInto(model);
 * }</pre>
 *
 * <p>Nothing is read before {@link #loadInto}.
 */
public final class Weights {
  private final WeightsLoader loader;

  private Weights(WeightsLoader loader) {
    this.loader = loader;
  }

  private Weights(WeightsSource source) {
    this(new WeightsLoader(source, name -> name, null, false, Conversion.WIDENING));
  }

  /** Returns the weights in a checkpoint's {@code model.safetensors}, or in its shards. */
  public static Weights of(Checkpoint checkpoint) {
    return new Weights(WeightsSource.of(checkpoint, ""));
  }

  /**
   * Returns the weights of a model that was {@linkplain DjlCheckpointer.Builder#add(String, Model)
   * added} to a checkpoint under this name.
   *
   * @throws IllegalArgumentException if no model can have that name
   */
  public static Weights of(Checkpoint checkpoint, String model) {
    ModelSetup.checkName(model);
    return new Weights(WeightsSource.of(checkpoint, model));
  }

  /**
   * Returns the weights in a safetensors file, in the shards that an index file names, or in a
   * directory with {@code model.safetensors}, its index or the slices of PyTorch DCP. Such files
   * have no checksums.
   */
  public static Weights of(Path path) {
    return new Weights(WeightsSource.of(path));
  }

  /** Looks each of the model's names up under the stored name that this function gives. */
  public Weights named(UnaryOperator<String> storedName) {
    return new Weights(
        new WeightsLoader(
            loader.source(),
            requireNonNull(storedName),
            loader.only(),
            loader.onePass(),
            loader.conversion()));
  }

  /**
   * Returns the name that PyTorch's {@code nn.Sequential} gives to a parameter of a {@code
   * SequentialBlock}, for {@link #named}: {@code 03Linear_bias} is {@code 2.bias}. Any other name
   * is returned as it is.
   */
  public static String torchName(String djlName) {
    return TorchNames.inSequence(djlName);
  }

  /**
   * Returns PyTorch's names for the parameters of any block, for {@link #named}. The children of a
   * sequential or parallel block are numbered from 0. Those of any other block keep the names that
   * were given to {@code addChildBlock}, as a module's attributes do.
   */
  public static UnaryOperator<String> torchNamesOf(Block block) {
    return new TorchNames(block);
  }

  /**
   * Loads only the parameters whose names in the model match, and ignores whatever else is stored.
   * Without this, the model and the stored tensors must match one to one.
   */
  public Weights only(Predicate<String> modelNames) {
    return new Weights(
        new WeightsLoader(
            loader.source(),
            loader.names(),
            requireNonNull(modelNames),
            loader.onePass(),
            loader.conversion()));
  }

  /**
   * Verifies a checkpoint's bytes as they are loaded, instead of in a pass before. That halves the
   * reading, but damage then leaves the model NaN rather than untouched.
   */
  public Weights inOnePass() {
    return new Weights(
        new WeightsLoader(
            loader.source(), loader.names(), loader.only(), true, loader.conversion()));
  }

  /**
   * Also loads floating-point tensors that the model's type cannot hold exactly, such as fp32 into
   * fp16, and rounds them as PyTorch does. Without this, types are only widened.
   */
  public Weights narrowing() {
    return new Weights(
        new WeightsLoader(
            loader.source(), loader.names(), loader.only(), loader.onePass(), Conversion.ANY));
  }

  /**
   * Overwrites the parameters of a model in place, so a trainer on it stays valid. Frozen flags are
   * left alone. A mismatch or damage leaves the model untouched, and a failure in the midst of
   * loading leaves what was to be loaded NaN, so that it cannot be used by mistake. A shared
   * parameter is loaded from whichever of its names is stored.
   *
   * <p>A checkpointer's checkpoint also initializes a block that has no arrays yet, which any
   * failure then leaves NaN. Unless {@link #only} was called, it gives the model the properties
   * that it lacks.
   *
   * @return the model's names for what was loaded
   * @throws IncompatibleCheckpointException listing the names, shapes and types that differ, or if
   *     no parameter is selected
   * @throws CorruptCheckpointException if a checkpoint's files are damaged
   * @throws NoSuchFileException if the path does not exist, or there is no {@code
   *     model.safetensors} and no index of shards
   * @throws IOException if a file cannot be read, or is not a safetensors file or index, or if a
   *     directory has both {@code model.safetensors} and an index of other files
   * @throws IllegalArgumentException if the block is not initialized and the shapes of its input
   *     are not stored, or if it has a tensor that is sparse or of an unsupported type
   */
  public List<String> loadInto(Model model) throws IOException {
    return loader.loadInto(model);
  }
}
