package dev.cairn.tensors.internal;

import static java.util.stream.Collectors.toCollection;

import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Finds the model in a nested state dict, whose keys PyTorch DCP has joined to its tensors' names.
 * A model's own names may start with {@code model.} too, as a Llama's do beside its {@code
 * lm_head}.
 */
public final class StateDict {
  private static final Logger log = LoggerFactory.getLogger(StateDict.class);
  private static final Pattern MODELS_KEY =
      Pattern.compile("([^.]+\\.)??(model|model_state|model_state_dict|state_dict)\\.");

  private StateDict() {}

  /** Returns what stands before the model's own names, which is empty unless they are nested. */
  public static String prefixOfModel(Family family) throws IOException {
    List<TensorInfo> all = family.all().values().stream().map(StoredTensor::info).toList();
    List<TensorInfo> rest =
        all.stream().filter(tensor -> !Models.isOptimizerState(tensor.name())).toList();
    boolean hasOptimizer = rest.size() < all.size();
    if (!hasOptimizer && !family.isWrittenByDcp()) {
      return "";
    }
    Set<String> prefixes = new TreeSet<>();
    for (TensorInfo tensor : rest) {
      Matcher key = MODELS_KEY.matcher(tensor.name());
      if (key.lookingAt()) {
        prefixes.add(key.group());
      }
    }
    for (String prefix : prefixes) {
      List<TensorInfo> others =
          rest.stream().filter(tensor -> !tensor.name().startsWith(prefix)).toList();
      Set<String> names = family.all().keySet();
      if (others.stream().noneMatch(tensor -> isOwnWeight(tensor, prefix, names))) {
        if (!others.isEmpty()) {
          log.warn(
              "The model is what starts with '{}'. That leaves out {}",
              prefix,
              keysOf(others, prefix));
        }
        return prefix;
      }
    }
    if (hasOptimizer && !prefixes.isEmpty()) {
      log.warn(
          "{} has weights under {}, so their names stay as they are. To export one, give its prefix",
          family.files,
          keysOf(rest, prefixes.iterator().next()));
    }
    return "";
  }

  /** Neither a counter, nor a generator's state, nor a copy such as an EMA's. */
  private static boolean isOwnWeight(TensorInfo tensor, String prefix, Set<String> names) {
    String within = tensor.name().substring(keyOf(tensor.name(), prefix).length());
    return FloatFormat.of(tensor.dtype()).isPresent()
        && tensor.elements() > 1
        && !names.contains(prefix + within)
        && !names.contains(prefix + within.replaceFirst("^module\\.", ""));
  }

  private static Set<String> keysOf(List<TensorInfo> tensors, String prefix) {
    return tensors.stream()
        .map(tensor -> keyOf(tensor.name(), prefix))
        .distinct()
        .limit(10)
        .collect(toCollection(TreeSet::new));
  }

  /** Returns as many of a name's keys as the prefix has. */
  private static String keyOf(String name, String prefix) {
    int depth = (int) prefix.chars().filter(each -> each == '.').count();
    Matcher keys = Pattern.compile("([^.]*\\.){" + depth + "}").matcher(name);
    return keys.lookingAt() ? keys.group() : name;
  }
}
