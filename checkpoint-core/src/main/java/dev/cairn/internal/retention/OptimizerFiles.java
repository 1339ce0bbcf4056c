package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.shared.TensorFamilies;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Pattern;

/** Tells by their names which files of a checkpoint hold nothing but an optimizer's state. */
final class OptimizerFiles {
  private static final String NUMBERED = "optim(izer)?s?([._-]?(rank[._-]?)?[0-9]+)?";
  private static final Pattern STEM = Pattern.compile("(?s)(.+\\.)?" + NUMBERED);
  private static final Pattern DIRECTORY = Pattern.compile("(?s)(.*/)?optimizer(_[0-9]+)?/.*");
  private static final Pattern EXTENSION =
      Pattern.compile("\\.(pt|pth|bin|ckpt|pkl|npz|msgpack)\\z");

  private OptimizerFiles() {}

  static Predicate<String> of(StorageMetadata checkpoint) {
    Set<String> named =
        Set.copyOf(
            List.of(checkpoint.labels().getOrDefault(Labels.OPTIMIZER_STATE, "").split("/", -1)));
    return name -> {
      String path =
          TensorFamilies.byName(name).orElseGet(() -> EXTENSION.matcher(name).replaceFirst(""));
      return DIRECTORY.matcher(name).matches()
          || named.contains(path)
          || STEM.matcher(path.substring(path.lastIndexOf('/') + 1)).matches();
    };
  }

  /** Returns whether there are such files, and others too. */
  static boolean canBeDropped(StorageMetadata checkpoint) {
    List<String> files =
        checkpoint.resources().keySet().stream().filter(name -> !name.endsWith("/")).toList();
    long dropped = files.stream().filter(of(checkpoint)).count();
    return dropped > 0 && dropped < files.size();
  }
}
