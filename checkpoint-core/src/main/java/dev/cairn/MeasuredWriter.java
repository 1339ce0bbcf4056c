package dev.cairn;

import java.io.IOException;
import java.util.Map;

/** A writer whose metrics are known before it is called. */
record MeasuredWriter(Run.Writer writer, Map<String, Double> metrics) implements Run.Writer {
  @Override
  public void write(Draft draft) throws IOException {
    metrics.forEach(draft::metric);
    writer.write(draft);
  }
}
