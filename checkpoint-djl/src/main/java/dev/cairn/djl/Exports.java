package dev.cairn.djl;

import ai.djl.Model;
import dev.cairn.djl.internal.state.ModelExport;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Path;
import java.util.function.UnaryOperator;

/**
 * Writes a model as a directory that other programs open without Cairn.
 *
 * <pre>{@code
 * Run.reader(storage, "mnist").best("val_acc", MAX, found -> Weights.of(found).loadInto(model));
 * Exports.toDjl(model, Path.of("mnist-djl"));
 * Exports.toPyTorch(model, Path.of("mnist-torch"));
 * }</pre>
 *
 * <p>The directory appears whole or not at all. Each method throws {@link
 * FileAlreadyExistsException} if it exists and is not empty, and {@link IllegalArgumentException}
 * if the model has no weights.
 */
public final class Exports {
  private Exports() {}

  /**
   * Writes what DJL's {@code Criteria} and {@code Model.load} open, with the model's properties.
   * The files are named after the model. A TorchScript module is written with its code, and any
   * other block must be given to the reader, as after {@code Model.save}.
   */
  public static void toDjl(Model model, Path directory) throws IOException {
    ModelExport.forDjl(model, directory);
  }

  /**
   * Writes {@code model.safetensors} under {@linkplain Weights#torchNamesOf PyTorch's names}, for
   * {@code load_state_dict(strict=True)}.
   */
  public static void toPyTorch(Model model, Path directory) throws IOException {
    toPyTorch(model, directory, name -> name);
  }

  /**
   * Writes {@code model.safetensors} for a PyTorch module that names its parts otherwise.
   *
   * @param rename gives the module's name for each that {@link Weights#torchNamesOf} gives
   * @throws IllegalArgumentException if two tensors get one name
   */
  public static void toPyTorch(Model model, Path directory, UnaryOperator<String> rename)
      throws IOException {
    ModelExport.forPyTorch(model, directory, rename);
  }
}
