package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.djl.internal.state.WeightsLoader;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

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
  private static final Pattern CHILD = Pattern.compile("\\G([0-9]{2,})[A-Za-z][A-Za-z0-9]*_");
  private static final Map<String, String> TORCH_LEAVES =
      Map.ofEntries(
          Map.entry("gamma", "weight"),
          Map.entry("beta", "bias"),
          Map.entry("runningMean", "running_mean"),
          Map.entry("runningVar", "running_var"));

  private final WeightsLoader loader;
  private final UnaryOperator<String> names;
  private final @Nullable Predicate<String> only;
  private final boolean onePass;

  private Weights(
      WeightsLoader loader,
      UnaryOperator<String> names,
      @Nullable Predicate<String> only,
      boolean onePass) {
    this.loader = loader;
    this.names = names;
    this.only = only;
    this.onePass = onePass;
  }

  /** Returns the weights in a checkpoint's {@code model.safetensors}, or in its shards. */
  public static Weights of(Checkpoint checkpoint) {
    return new Weights(new WeightsLoader(checkpoint), name -> name, null, false);
  }

  /**
   * Returns the weights in a safetensors file, in the shards that an index file names, or in a
   * directory with {@code model.safetensors} or its index. Such files have no checksums.
   */
  public static Weights of(Path path) {
    return new Weights(new WeightsLoader(path), name -> name, null, false);
  }

  /** Looks each of the model's names up under the stored name that this function gives. */
  public Weights named(UnaryOperator<String> storedName) {
    return new Weights(loader, requireNonNull(storedName), only, onePass);
  }

  /**
   * Returns the name that PyTorch's {@code nn.Sequential} gives to a parameter of a {@code
   * SequentialBlock}, for {@link #named}: {@code 03Linear_bias} is {@code 2.bias}. Any other name
   * is returned as it is.
   */
  public static String torchName(String djlName) {
    StringBuilder name = new StringBuilder();
    int end = 0;
    for (Matcher child = CHILD.matcher(djlName); child.find(); end = child.end()) {
      name.append(Long.parseLong(child.group(1)) - 1).append('.');
    }
    String leaf = djlName.substring(end);
    return name + (end == 0 ? leaf : TORCH_LEAVES.getOrDefault(leaf, leaf));
  }

  /**
   * Loads only the parameters whose names in the model match, and ignores whatever else is stored.
   * Without this, the model and the stored tensors must match one to one.
   */
  public Weights only(Predicate<String> modelNames) {
    return new Weights(loader, names, requireNonNull(modelNames), onePass);
  }

  /**
   * Verifies a checkpoint's bytes as they are loaded, instead of in a pass before. That halves the
   * reading, but damage then leaves the model NaN rather than untouched.
   */
  public Weights inOnePass() {
    return new Weights(loader, names, only, true);
  }

  /**
   * Overwrites the parameters of an initialized model in place, so a trainer on it stays valid.
   * Frozen flags are left alone. A mismatch or damage leaves the model untouched, and a failure in
   * the midst of loading leaves what was to be loaded NaN, so that it cannot be used by mistake.
   *
   * @return the model's names for what was loaded
   * @throws IncompatibleCheckpointException listing the names, shapes and types that differ, or if
   *     no parameter is selected
   * @throws CorruptCheckpointException if a checkpoint's files are damaged
   * @throws NoSuchFileException if the path does not exist, or there is no {@code
   *     model.safetensors} and no index of shards
   * @throws IOException if a file cannot be read, or is not a safetensors file or index
   * @throws IllegalArgumentException if the block is not initialized, or has a tensor that is
   *     sparse or of an unsupported type
   */
  public List<String> loadInto(Model model) throws IOException {
    return loader.loadInto(model, names, only, onePass);
  }
}
