package dev.cairn.djl.internal.save;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.djl.internal.engine.ByteSink;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveShard;
import dev.cairn.djl.internal.state.Capture;
import java.io.IOException;
import java.util.Map;

/**
 * Puts one rank's part of the training state into a draft. It can be called again after a failure.
 */
record StateWriter(
    Capture capture,
    LiveLayout.Content content,
    Map<String, String> labels,
    Map<String, Double> metrics)
    implements Run.Writer {
  @Override
  public void write(Draft draft) throws IOException {
    draft.framework("djl").format("safetensors");
    labels.forEach(draft::label);
    metrics.forEach(draft::metric);
    for (LiveLayout layout : capture.layouts()) {
      layout.writeTo(draft, (shard, sink) -> copy(shard, sink, draft));
    }
    for (Map.Entry<String, byte[]> file : capture.smallFiles().entrySet()) {
      draft.write(file.getKey(), file.getValue());
    }
  }

  private void copy(LiveShard shard, ByteSink sink, Draft draft) throws IOException {
    FiniteCheck check = new FiniteCheck(shard, sink);
    content.copyTo(shard, Capture.holdsWeights(shard) ? check : sink);
    if (check.diverged()) {
      draft.markDiverged();
    }
  }
}
