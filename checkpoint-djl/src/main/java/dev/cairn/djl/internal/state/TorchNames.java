package dev.cairn.djl.internal.state;

import ai.djl.nn.Block;
import ai.djl.nn.ParallelBlock;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.recurrent.RecurrentBlock;
import ai.djl.nn.transformer.IdEmbedding;
import ai.djl.util.Pair;
import dev.cairn.djl.internal.engine.TorchScriptModule;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Translates DJL's names for a model's tensors into those of the same model in PyTorch. */
public final class TorchNames implements UnaryOperator<String> {
  static final String BATCH_COUNT = "num_batches_tracked";

  private static final Pattern CHILD = Pattern.compile("\\G([0-9]{2,})[A-Za-z][A-Za-z0-9]*_");
  private static final Pattern RECURRENT =
      Pattern.compile("([lr])_([0-9]+)_([ih])2h_(WEIGHT|BIAS)");
  private static final Map<String, String> LEAVES =
      Map.of(
          "gamma", "weight",
          "beta", "bias",
          "runningMean", "running_mean",
          "runningVar", "running_var");

  private final Map<String, String> names = new HashMap<>();
  private final Map<String, String> scriptPrefixes = new HashMap<>();

  /** The names that DJL would give to the counts which PyTorch's batch norms have. */
  final List<String> batchCounts = new ArrayList<>();

  public TorchNames(Block root) {
    walk(root, "", "");
  }

  private void walk(Block block, String prefix, String torchPrefix) {
    if (TorchScriptModule.isTorchScript(block)) {
      scriptPrefixes.put(prefix, torchPrefix);
      return;
    }
    boolean known =
        block instanceof BatchNorm
            || block instanceof LayerNorm
            || block instanceof Embedding
            || block instanceof IdEmbedding
            || block instanceof RecurrentBlock;
    for (String name : block.getDirectParameters().keys()) {
      names.put(prefix + name, torchPrefix + (known ? leaf(name) : name));
    }
    if (block instanceof BatchNorm) {
      batchCounts.add(prefix + BATCH_COUNT);
      names.put(prefix + BATCH_COUNT, torchPrefix + BATCH_COUNT);
    }
    boolean numbered = block instanceof SequentialBlock || block instanceof ParallelBlock;
    int index = 0;
    for (Pair<String, Block> child : block.getChildren()) {
      String name =
          numbered ? Integer.toString(index++) : child.getKey().replaceFirst("^[0-9]{2,}(?=.)", "");
      walk(child.getValue(), prefix + child.getKey() + "_", torchPrefix + name + ".");
    }
  }

  @Override
  public String apply(String name) {
    for (Map.Entry<String, String> script : scriptPrefixes.entrySet()) {
      if (name.startsWith(script.getKey())) {
        return script.getValue() + name.substring(script.getKey().length());
      }
    }
    return names.getOrDefault(name, name);
  }

  /**
   * Translates a name without its block, taking every parent for a sequence. It knows only the
   * leaves that version 0.1.0 did, because files are stored under these names.
   */
  public static String inSequence(String djlName) {
    StringBuilder name = new StringBuilder();
    int end = 0;
    for (Matcher child = CHILD.matcher(djlName); child.find(); end = child.end()) {
      name.append(Long.parseLong(child.group(1)) - 1).append('.');
    }
    return name
        + (end == 0
            ? djlName
            : LEAVES.getOrDefault(djlName.substring(end), djlName.substring(end)));
  }

  private static String leaf(String name) {
    Matcher recurrent = RECURRENT.matcher(name);
    if (!recurrent.matches()) {
      return name.equals("embedding") ? "weight" : LEAVES.getOrDefault(name, name);
    }
    return "%s_%sh_l%s%s"
        .formatted(
            recurrent.group(4).toLowerCase(Locale.ROOT),
            recurrent.group(3),
            recurrent.group(2),
            recurrent.group(1).equals("r") ? "_reverse" : "");
  }
}
