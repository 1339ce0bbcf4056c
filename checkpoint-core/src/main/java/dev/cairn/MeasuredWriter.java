package dev.cairn;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;

/** A writer whose metrics are known before it is called. */
record MeasuredWriter(Run.Writer writer, Map<String, Double> metrics) implements Run.Writer {
  @Override
  public void write(Draft draft) throws IOException {
    metrics.forEach(draft::metric);
    writer.write(draft);
  }

  /** Wraps no second time, so that the run still sees whether the writer is a {@link LiveState}. */
  @Override
  public MeasuredWriter withMetrics(Map<String, Double> more) {
    Map<String, Double> all = new HashMap<>(metrics);
    all.putAll(more);
    return new MeasuredWriter(writer, Map.copyOf(all));
  }
}
