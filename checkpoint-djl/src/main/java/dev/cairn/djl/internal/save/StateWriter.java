package dev.cairn.djl.internal.save;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.state.Capture;
import dev.cairn.djl.internal.tensors.ByteSink;
import dev.cairn.djl.internal.tensors.Shard;
import java.io.IOException;
import java.util.Map;

/**
 * Puts one rank's part of the training state into a draft. It can be called again after a failure.
 */
record StateWriter(
    Capture capture,
    Shard.Content<LiveTensor> content,
    Map<String, String> labels,
    Map<String, Double> metrics)
    implements Run.Writer {
  @Override
  public void write(Draft draft) throws IOException {
    draft.framework("djl").format("safetensors");
    labels.forEach(draft::label);
    metrics.forEach(draft::metric);
    for (Shard<LiveTensor> shard : capture.shards()) {
      shard.write(
          draft,
          Capture.holdsWeights(shard) ? (weights, sink) -> check(weights, sink, draft) : content);
    }
    for (Map.Entry<String, byte[]> file : capture.smallFiles().entrySet()) {
      draft.write(file.getKey(), file.getValue());
    }
  }

  private void check(Shard<LiveTensor> weights, ByteSink sink, Draft draft) throws IOException {
    FiniteCheck check = new FiniteCheck(weights, sink);
    content.copyTo(weights, check);
    if (check.diverged()) {
      draft.markDiverged();
    }
  }
}
