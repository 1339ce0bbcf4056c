package dev.cairn.tensors.internal;

import java.util.regex.Pattern;

/** Tells a checkpoint's models from the rest of its tensors, by the names that trainers use. */
public final class Models {
  /** PyTorch DCP keeps a whole state dict in one family, and the optimizer under such a key. */
  private static final Pattern OPTIMIZER_TENSOR = Pattern.compile("(?s)optim(izer)?\\..*");

  private Models() {}

  public static boolean isModel(String family) {
    return family.matches("(?s)(.*[./_])?" + FileNames.MODEL);
  }

  public static String optimizerOf(String model) {
    return (isModel(model) ? model.substring(0, model.length() - FileNames.MODEL.length()) : "")
        + "optimizer";
  }

  public static boolean isOptimizerState(String tensor) {
    return OPTIMIZER_TENSOR.matcher(tensor).matches();
  }
}
