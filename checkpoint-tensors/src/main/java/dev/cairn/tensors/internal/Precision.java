package dev.cairn.tensors.internal;

import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.summingLong;

import dev.cairn.tensors.TensorInfo;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Tells which of a model's tensors must not be rounded with the others. */
public final class Precision {
  /** A router's biases and a state space's rates lose their meaning in 16 bits. */
  private static final Pattern DELICATE =
      Pattern.compile("(?s)(.*\\.)?(e_score_correction_bias|expert_bias|A_log)");

  private static final Pattern SCALE =
      Pattern.compile("(?s).*([._]scales?(_inv|_2)?|\\.(nested_)?(absmax|quant_map)|\\.SCB)");

  private final int usualBits;
  private final boolean isQuantized;

  public Precision(List<TensorInfo> model) {
    Map<Integer, Long> elementsByBits =
        model.stream()
            .filter(Precision::isFloat)
            .collect(groupingBy(TensorInfo::elementBits, summingLong(TensorInfo::elements)));
    usualBits =
        elementsByBits.entrySet().stream()
            .max(Map.Entry.<Integer, Long>comparingByValue().thenComparing(Map.Entry::getKey))
            .map(Map.Entry::getKey)
            .orElse(Integer.MAX_VALUE);
    isQuantized = model.stream().anyMatch(tensor -> !isFloat(tensor) && tensor.shape().size() > 1);
  }

  private static boolean isFloat(TensorInfo tensor) {
    return FloatFormat.of(tensor.dtype()).isPresent();
  }

  /** In a model of 16 bits, a wider tensor is so on purpose. */
  public boolean keeps(TensorInfo tensor, FloatFormat wanted) {
    return isFloat(tensor)
        && !tensor.dtype().equals(wanted.name())
        && wanted.bytes == Short.BYTES
        && ((usualBits == Short.SIZE && tensor.elementBits() > usualBits)
            || DELICATE.matcher(tensor.name()).matches()
            || (isQuantized && SCALE.matcher(tensor.name()).matches()));
  }
}
