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
    FrozenFiles.Plan frozen,
    Map<String, String> labels,
    Map<String, Double> metrics)
    implements Run.Writer {

  @Override
  public void write(Draft draft) throws IOException {
    draft.framework("djl").format("safetensors");
    capture.labels().forEach(draft::label);
    labels.forEach(draft::label);
    metrics.forEach(draft::metric);
    LiveLayout.Content checked =
        new LiveLayout.Content() {
          @Override
          public void copyTo(LiveShard shard, ByteSink sink) throws IOException {
            FiniteCheck check = new FiniteCheck(shard, sink);
            frozen.copyTo(shard, Capture.holdsWeights(shard) ? check : sink, content);
            if (check.diverged()) {
              frozen.markDiverged(shard, draft);
            }
          }

          @Override
          public boolean reuse(LiveShard shard, Draft into) throws IOException {
            return frozen.reuse(shard, into);
          }
        };
    for (LiveLayout layout : capture.layouts()) {
      layout.writeTo(draft, checked);
    }
    for (Map.Entry<String, byte[]> file : capture.smallFiles().entrySet()) {
      draft.write(file.getKey(), file.getValue());
    }
  }
}
