package dev.cairn.tensors.internal;

import dev.cairn.Checkpoint;
import dev.cairn.internal.shared.TensorFamilies;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.channels.WritableByteChannel;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/** The files beside a model's tensors that Hugging Face's loaders read. */
public final class LoaderFiles {
  public static final String CONFIG = "config.json";
  public static final String ADAPTER_CONFIG = "adapter_config.json";

  private static final Pattern SMALL =
      Pattern.compile("(?s)(?!ranks/).+\\.(json|txt|model|tiktoken|jinja|py|md)");
  private static final Pattern OF_TRAINING =
      Pattern.compile("(trainer_state|state|training|progress|(all|train|eval)_results)\\.json");

  /** Weights mean something else if one of these differs. */
  private static final Pattern DEFINING =
      Pattern.compile(
          "(adapter_|preprocessor_|scheduler_)?config\\.json|model_index\\.json|tokenizer\\.json"
              + "|vocab\\..*|merges\\.txt|added_tokens\\.json|.*\\.(model|tiktoken)|modeling_.*\\.py");

  private LoaderFiles() {}

  /** Returns a checkpoint's configurations, tokenizers and code, at any depth. */
  public static List<String> all(Checkpoint checkpoint) {
    return checkpoint.metadata().resources().keySet().stream()
        .filter(name -> SMALL.matcher(name).matches() && TensorFamilies.byName(name).isEmpty())
        .toList();
  }

  /** Returns those that a family's loader needs, which are none if it has no configuration. */
  public static List<String> of(Checkpoint checkpoint, String family) {
    String directory = FileNames.directoryOf(family);
    Set<String> names = checkpoint.metadata().resources().keySet();
    boolean isAdapter = Models.isAdapter(family);
    if (!Models.isNamedForLoader(family)
        || !names.contains(directory + (isAdapter ? ADAPTER_CONFIG : CONFIG))) {
      return List.of();
    }
    return all(checkpoint).stream()
        .filter(name -> FileNames.directoryOf(name).equals(directory))
        .filter(name -> !OF_TRAINING.matcher(FileNames.baseOf(name)).matches())
        // With it, transformers would look for the adapter.
        .filter(name -> isAdapter || !name.equals(directory + ADAPTER_CONFIG))
        .toList();
  }

  public static boolean definesModel(String name) {
    return DEFINING.matcher(FileNames.baseOf(name)).matches();
  }

  public static InputStream open(Checkpoint checkpoint, String name) throws IOException {
    return Channels.newInputStream(checkpoint.newChannel(name));
  }

  public static void copy(Checkpoint checkpoint, String name, WritableByteChannel out)
      throws IOException {
    try (InputStream in = open(checkpoint, name)) {
      in.transferTo(Channels.newOutputStream(out));
    }
  }
}
