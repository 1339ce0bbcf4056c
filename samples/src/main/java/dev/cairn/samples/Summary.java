package dev.cairn.samples;

import static java.nio.charset.StandardCharsets.UTF_8;

import ai.djl.training.Trainer;
import com.google.gson.JsonObject;
import dev.cairn.Ranks;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.djl.EpochListener;
import dev.cairn.djl.UserState;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Shows progress, keeps the job's own state in the checkpoint, and prints the result. */
final class Summary implements EpochListener {
  private static final String HISTORY = "history.jsonl";
  private static final List<String> MEASURES = List.of("train_loss", "val_acc", "best_acc");

  private final Options options;
  private final DjlCheckpointer checkpoints;
  private final UserState state;
  private final boolean resumed;
  private final String device;
  private final boolean chief;
  private final int priorEpochs;
  private final long start = System.nanoTime();
  private final JsonObject result = new JsonObject();

  Summary(
      Options options, DjlCheckpointer checkpoints, boolean resumed, Trainer trainer, Ranks ranks) {
    this.options = options;
    this.checkpoints = checkpoints;
    this.state = checkpoints.userState();
    this.resumed = resumed;
    this.device = trainer.getDevices()[0].getDeviceType();
    this.chief = ranks.isChief();
    this.priorEpochs = checkpoints.position().epoch();
  }

  int targetEpochs() {
    return options.targetEpochs(priorEpochs);
  }

  @Override
  public boolean onEpoch(int epochs, Map<String, Double> metrics) {
    double accuracy = metrics.getOrDefault("val_acc", Double.NaN);
    metrics.forEach(state::put);
    state.put("best_acc", Math.max(accuracy, state.getDouble("best_acc").orElse(0)));
    if (chief) {
      System.err.printf(
          Locale.ROOT,
          "Epoch %d: train_loss %.6f, val_acc %.4f%n",
          epochs,
          metrics.get("train_loss"),
          accuracy);
    }
    return options.duration == null || System.nanoTime() - start < options.duration.toNanos();
  }

  /** Adds this run to the history just before the last save, so that both land or neither does. */
  @Override
  public void onFinish() {
    String history = new String(state.getFile(HISTORY).orElse(new byte[0]), UTF_8);
    int totalEpochs = checkpoints.position().epoch();
    result.addProperty("ts", Instant.now().truncatedTo(ChronoUnit.SECONDS).toString());
    result.addProperty("resumed", resumed);
    result.addProperty("prior_total_epochs", priorEpochs);
    result.addProperty("epochs_this_run", totalEpochs - priorEpochs);
    result.addProperty("total_epochs", totalEpochs);
    for (String name : MEASURES) {
      double value = state.getDouble(name).orElse(Double.NaN);
      result.addProperty(name, Double.isFinite(value) ? Double.valueOf(value) : null);
    }
    result.addProperty("history_runs", history.lines().count() + 1);
    result.addProperty("device", device);
    state.putFile(HISTORY, (history + result + "\n").getBytes(UTF_8));
  }

  /** Returns the result, which is complete only on the chief. */
  String json() {
    checkpoints
        .latest()
        .ifPresent(
            saved -> {
              result.addProperty("checkpoint_bytes", saved.totalBytes());
              result.addProperty("storage_id", saved.storageId());
            });
    return result.toString();
  }
}
