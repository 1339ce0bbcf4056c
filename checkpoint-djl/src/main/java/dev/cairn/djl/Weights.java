package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import dev.cairn.Checkpoint;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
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
 * }</pre>
 */
public final class Weights {
  private static final Pattern CHILD = Pattern.compile("\\G([0-9]{2,})[A-Za-z][A-Za-z0-9]*_");
  private static final Map<String, String> TORCH_LEAVES =
      Map.of(
          "gamma",
          "weight",
          "beta",
          "bias",
          "runningMean",
          "running_mean",
          "runningVar",
          "running_var");

  private interface Source {
    StoredTensors open() throws IOException;
  }

  private final Object where;
  private final Source source;
  private final UnaryOperator<String> names;
  private final @Nullable Predicate<String> only;
  private final boolean singlePass;

  private Weights(
      Object where,
      Source source,
      UnaryOperator<String> names,
      @Nullable Predicate<String> only,
      boolean singlePass) {
    this.where = where;
    this.source = source;
    this.names = names;
    this.only = only;
    this.singlePass = singlePass;
  }

  /** Returns the weights in a checkpoint's {@code model.safetensors}, or in its shards. */
  public static Weights of(Checkpoint checkpoint) {
    return new Weights(
        checkpoint,
        () -> model(new TensorFiles.InCheckpoint(checkpoint)),
        name -> name,
        null,
        false);
  }

  /**
   * Returns the weights in a safetensors file, in the shards that an index file names, or in a
   * directory with {@code model.safetensors} or its index. Such files have no checksums.
   */
  public static Weights of(Path path) {
    return new Weights(path, () -> open(path.toAbsolutePath()), name -> name, null, false);
  }

  private static StoredTensors open(Path path) throws IOException {
    if (Files.isDirectory(path)) {
      return model(new TensorFiles.InDirectory(path));
    }
    TensorFiles files = new TensorFiles.InDirectory(requireNonNull(path.getParent()));
    String name = path.getFileName().toString();
    return StoredTensors.of(
        files, name.endsWith(".json") ? StoredTensors.shards(files, name) : Set.of(name));
  }

  private static StoredTensors model(TensorFiles files) throws IOException {
    if (!StoredTensors.exists(files, ModelState.FAMILY)) {
      throw new NoSuchFileException(
          files.toString(), null, "it has no model.safetensors and no index of shards");
    }
    return StoredTensors.open(files, ModelState.FAMILY);
  }

  /** Looks each of the model's names up under the stored name that this function gives. */
  public Weights named(UnaryOperator<String> storedName) {
    return new Weights(where, source, requireNonNull(storedName), only, singlePass);
  }

  /**
   * Returns the name that PyTorch's {@code nn.Sequential} gives to a parameter of a {@code
   * SequentialBlock}, for {@link #named}: {@code 03Linear_bias} is {@code 2.bias}.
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
    return new Weights(where, source, names, requireNonNull(modelNames), singlePass);
  }

  /**
   * Verifies a checkpoint's bytes as they are loaded, instead of in a pass before. That halves the
   * reading, but damage then leaves the model NaN rather than untouched.
   */
  public Weights inOnePass() {
    return new Weights(where, source, names, only, true);
  }

  /**
   * Overwrites the parameters of an initialized model in place, so a trainer on it stays valid.
   * Frozen flags are left alone. A mismatch or damage leaves the model untouched, and a failure in
   * the midst of loading leaves what was to be loaded NaN, so that it cannot be used by mistake.
   *
   * @return the model's names for what was loaded
   * @throws IncompatibleCheckpointException listing the names, shapes and types that differ
   */
  public List<String> loadInto(Model model) throws IOException {
    StoredTensors stored = source.open();
    try (NDManager scope = model.getNDManager().newSubManager();
        ModelState state = new ModelState(model.getBlock(), scope)) {
      List<Tensor> chosen =
          state.tensors(scope).stream()
              .filter(tensor -> only == null || only.test(tensor.name()))
              .toList();
      List<Tensor> targets =
          chosen.stream()
              .map(tensor -> new Tensor(names.apply(tensor.name()), tensor.array(), false, false))
              .toList();
      // DJL's BatchNorm has no use for PyTorch's count of batches.
      List<String> differences =
          stored.differences(targets, name -> only != null || name.endsWith("num_batches_tracked"));
      if (chosen.isEmpty() || !differences.isEmpty()) {
        throw new IncompatibleCheckpointException(
            where, chosen.isEmpty() ? List.of("no parameter is selected") : differences);
      }
      if (!singlePass) {
        stored.verify(targets);
      }
      try {
        stored.load(targets, scope);
      } catch (IOException | RuntimeException e) {
        TensorMemory.spoil(targets.stream().map(Tensor::array).toList(), scope);
        throw e;
      }
      return chosen.stream().map(Tensor::name).toList();
    }
  }
}
