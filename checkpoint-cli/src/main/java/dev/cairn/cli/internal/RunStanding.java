package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Measurement;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/**
 * How one run stands.
 *
 * @param peak its best by the metric that was asked for, if one was
 */
record RunStanding(
    String name, List<StorageMetadata> kept, int starts, boolean live, Optional<Measurement> peak) {
  static long bytes(List<StorageMetadata> checkpoints) {
    return checkpoints.stream().mapToLong(StorageMetadata::totalBytes).sum();
  }

  Optional<StorageMetadata> last() {
    return kept.stream().reduce((older, newer) -> newer);
  }

  OptionalLong step() {
    return last().map(StorageMetadata::step).orElse(OptionalLong.empty());
  }

  double best(String metric) {
    return peak.map(best -> best.metrics().get(metric)).orElse(Double.NaN);
  }

  /** Returns the checkpoint that has the peak, if the run still has it. */
  Optional<StorageMetadata> keptPeak() {
    return peak.filter(Measurement::saved)
        .flatMap(
            best -> kept.stream().filter(each -> each.storageId().equals(best.commit())).findAny());
  }

  Map<String, String> labels() {
    return last().map(StorageMetadata::labels).orElse(Map.of());
  }

  void write(JsonGenerator out, @Nullable String metric) throws IOException {
    Optional<Instant> time = last().map(StorageMetadata::createdAt);
    out.writeStringField("run", name);
    out.writeNumberField("count", kept.size());
    out.writeNumberField("bytes", bytes(kept));
    out.writeNumberField("starts", starts);
    out.writeBooleanField("live", live);
    out.writeStringField("last_id", last().map(StorageMetadata::storageId).orElse(null));
    JsonText.step(out, "last_step", step());
    JsonText.metrics(out, "last_metrics", last().map(StorageMetadata::metrics).orElse(Map.of()));
    out.writeStringField("last_commit_at", time.map(Instant::toString).orElse(null));
    JsonText.step(
        out,
        "age_seconds",
        time.stream()
            .mapToLong(at -> Math.max(0, Duration.between(at, Instant.now()).toSeconds()))
            .findAny());
    JsonText.labels(out, labels());
    if (metric != null && peak.isPresent()) {
      out.writeNumberField("best", best(metric));
      out.writeNumberField("best_step", peak.get().step());
      out.writeStringField("best_id", keptPeak().map(StorageMetadata::storageId).orElse(null));
    }
  }
}
