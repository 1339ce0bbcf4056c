package dev.cairn.tensors;

import dev.cairn.Checkpoint;
import dev.cairn.tensors.internal.ConfigFile;
import dev.cairn.tensors.internal.LoaderFiles;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Finds reasons why a mean of tensors that fit each other would not be a mean of the models. */
final class Kinship {
  /** The share by which the update of averaged adapters may be off. */
  private static final double MOST_ERROR = 0.2;

  private static final int MOST_LAYERS = 16;
  private static final int PROBES = 8;
  private static final Pattern FIRST_FACTOR =
      Pattern.compile("(?s)(.*lora(?:_embedding)?[._])(A|down)(\\..*)?");

  private Kinship() {}

  /** Describes each configuration or tokenizer that a source has otherwise than the last. */
  static List<String> differentFiles(List<Checkpoint> sources) throws IOException {
    Checkpoint last = sources.get(sources.size() - 1);
    List<String> differences = new ArrayList<>();
    for (String name : LoaderFiles.all(last).stream().filter(LoaderFiles::definesModel).toList()) {
      Map<String, String> lasts = ConfigFile.settings(last, name);
      for (Checkpoint other : sources.subList(0, sources.size() - 1)) {
        if (other.metadata().resources().containsKey(name)) {
          Map<String, String> theirs = ConfigFile.settings(other, name);
          Set<String> keys = new TreeSet<>(lasts.keySet());
          keys.addAll(theirs.keySet());
          keys.stream()
              .filter(key -> !Objects.equals(theirs.get(key), lasts.get(key)))
              .map(
                  key ->
                      "In %s, %s is %.100s in %s, but %.100s in %s"
                          .formatted(
                              name,
                              key,
                              theirs.getOrDefault(key, "absent"),
                              other.metadata().storageId(),
                              lasts.getOrDefault(key, "absent"),
                              last.metadata().storageId()))
              .forEach(differences::add);
        }
      }
    }
    return differences;
  }

  /**
   * A LoRA's update is the product of two factors, and the product of their means is the mean of
   * the products only if the adapters began alike. This measures both on some random inputs.
   */
  static List<String> distantAdapters(List<Tensors> sources) throws IOException {
    List<Matcher> layers =
        sources.get(0).family.all().keySet().stream()
            .map(FIRST_FACTOR::matcher)
            .filter(Matcher::matches)
            .toList();
    double errors = 0;
    double updates = 0;
    for (int n = 0; n < Math.min(MOST_LAYERS, layers.size()); n++) {
      Matcher name = layers.get(n * layers.size() / Math.min(MOST_LAYERS, layers.size()));
      String second =
          name.group(1)
              + (name.group(2).equals("A") ? "B" : "up")
              + Objects.toString(name.group(3), "");
      if (areFactors(sources.get(0), name.group(), second)) {
        double[][] both = probe(sources, name.group(), second);
        for (int i = 0; i < both[0].length; i++) {
          errors += Math.pow(both[0][i] - both[1][i], 2);
          updates += Math.pow(both[0][i], 2);
        }
      }
    }
    double error = Math.sqrt(errors / updates);
    return error > MOST_ERROR
        ? List.of(
            "These LoRA adapters began apart, or have moved far apart, so the update of their mean would be %s%% off. Merge each into its base model, and average those"
                .formatted(Math.round(100 * error)))
        : List.of();
  }

  private static boolean areFactors(Tensors source, String first, String second)
      throws IOException {
    if (source.family.find(second).isEmpty()) {
      return false;
    }
    TensorInfo down = source.get(first);
    TensorInfo up = source.get(second);
    return CheckpointAverage.isFloat(down)
        && CheckpointAverage.isFloat(up)
        && down.shape().size() > 1
        && up.shape().size() > 1
        && up.elements() > 0
        && down.shape().get(0) == up.elements() / up.shape().get(0);
  }

  /** Returns the outputs of the mean of the updates, and those of the update of the means. */
  private static double[][] probe(List<Tensors> sources, String first, String second)
      throws IOException {
    TensorInfo down = sources.get(0).get(first);
    int rank = Math.toIntExact(down.shape().get(0));
    double[] inputs = new Random(0).doubles(down.elements() / rank * PROBES, -1, 1).toArray();
    List<double[]> hidden = new ArrayList<>();
    double[] meanHidden = new double[rank * PROBES];
    for (Tensors source : sources) {
      double[] own = new double[meanHidden.length];
      FloatBuffer factor = read(source, first);
      addProduct(factor, inputs, 1, own);
      addProduct(factor, inputs, 1.0 / sources.size(), meanHidden);
      hidden.add(own);
    }
    double[][] outputs =
        new double[2][Math.toIntExact(sources.get(0).get(second).shape().get(0)) * PROBES];
    for (int i = 0; i < sources.size(); i++) {
      FloatBuffer factor = read(sources.get(i), second);
      addProduct(factor, hidden.get(i), 1.0 / sources.size(), outputs[0]);
      addProduct(factor, meanHidden, 1.0 / sources.size(), outputs[1]);
    }
    return outputs;
  }

  private static FloatBuffer read(Tensors source, String name) throws IOException {
    return source.read(name, source.get(name).whole(), "F32").buffer().asFloatBuffer();
  }

  /** The inputs and the sums have a column for each probe. */
  private static void addProduct(
      FloatBuffer matrix, double[] inputs, double weight, double[] sums) {
    int columns = inputs.length / PROBES;
    for (int at = 0; at < matrix.limit(); at++) {
      for (int probe = 0; probe < PROBES; probe++) {
        sums[at / columns * PROBES + probe] +=
            weight * matrix.get(at) * inputs[at % columns * PROBES + probe];
      }
    }
  }
}
