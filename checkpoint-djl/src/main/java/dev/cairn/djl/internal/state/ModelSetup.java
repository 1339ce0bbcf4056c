package dev.cairn.djl.internal.state;

import ai.djl.Model;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * One model that a checkpointer was given.
 *
 * @param name empty for the first model, whose files have no prefix
 * @param optimizer null if and only if the trainer is
 */
public record ModelSetup(
    String name, Model model, @Nullable Trainer trainer, @Nullable Optimizer optimizer) {
  private static final Pattern NAME = Pattern.compile("[A-Za-z0-9][A-Za-z0-9_-]{0,49}");

  public static String checkName(String name) {
    if (!NAME.matcher(name).matches()) {
      throw new IllegalArgumentException(
          "A model's name must be 1 to 50 letters, digits, '_' and '-', but is '" + name + "'");
    }
    return name;
  }

  /** Returns the name of one of a model's families of tensors. */
  static String family(String model, String family) {
    return model.isEmpty() ? family : model + "." + family;
  }
}
