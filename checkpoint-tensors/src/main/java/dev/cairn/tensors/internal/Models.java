package dev.cairn.tensors.internal;

import java.util.regex.Pattern;

/** Tells a checkpoint's models from the rest of its tensors, by the names that trainers use. */
public final class Models {
  /** The loaders of PEFT and diffusers look for these, and transformers for a variant. */
  private static final Pattern LOADERS_NAME =
      Pattern.compile(
          "model|adapter_model|pytorch_lora_weights|diffusion_pytorch_model|" + FileNames.VARIANT);

  /** PyTorch DCP keeps a whole state dict in one family, and the optimizer under such a key. */
  private static final Pattern OPTIMIZER_TENSOR =
      Pattern.compile(
          "(?s)optim(izer)?\\..*|(.*\\.)?opt(im|imizer)?s?(_\\w+)?\\.([0-9]+\\.)?(state|param_groups)\\..*");

  private Models() {}

  public static boolean isModel(String family) {
    return family.matches("(?s)(.*[./_])?" + FileNames.MODEL) || isNamedForLoader(family);
  }

  /** Returns whether the configuration beside this family is its own. */
  public static boolean isNamedForLoader(String family) {
    return LOADERS_NAME.matcher(FileNames.baseOf(family)).matches();
  }

  /** PEFT and diffusers read an adapter only from one file. */
  public static boolean isAdapter(String family) {
    return FileNames.baseOf(family).matches("adapter_model|pytorch_lora_weights");
  }

  public static String optimizerOf(String model) {
    return isNamedForLoader(model)
        ? FileNames.directoryOf(model) + "optimizer"
        : (isModel(model) ? model.substring(0, model.length() - FileNames.MODEL.length()) : "")
            + "optimizer";
  }

  public static boolean isOptimizerState(String tensor) {
    return OPTIMIZER_TENSOR.matcher(tensor).matches();
  }
}
