package dev.cairn.djl.internal.state;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import ai.djl.engine.Engine;
import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Checkpoint;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.state.BestWeights.Kept;
import dev.cairn.djl.internal.state.ModelRecord.Details;
import dev.cairn.djl.internal.state.TrainingData.Used;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * {@code training.json}: all of the training state that is not a tensor.
 *
 * @param examples how many of this epoch's examples all ranks together have been given
 * @param lossSum this epoch's training loss so far, as text because it may be NaN
 * @param files the names of the user's own files
 * @param details the rest of the first model's record
 * @param models the further models, by name, or null if there is only one
 * @param writers how many ranks wrote the checkpoint, or null for one
 * @param learned the tracked arrays that take gradients, or null for none
 * @param data what was last trained on, or null if the checkpointer was given no dataset
 */
record TrainingRecord(
    int formatVersion,
    long step,
    int epoch,
    long batch,
    long examples,
    long datasetSize,
    String lossSum,
    long lossCount,
    long seed,
    Map<String, String> environment,
    List<String> frozen,
    OptimizerRecord optimizer,
    JsonObject values,
    List<String> files,
    @Nullable Details details,
    @Nullable Map<String, ModelRecord> models,
    @Nullable Integer writers,
    @Nullable List<String> learned,
    @Nullable Kept bestWeights,
    @Nullable List<MeasuredEpoch> history,
    @Nullable Used data) {
  static final String FILE = "training.json";

  /** The version that is written. The earlier ones only lack fields, and are read as they are. */
  static final int VERSION = 3;

  private static final int MAX_BYTES = 32 << 20;
  private static final Gson GSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .setPrettyPrinting()
          .disableHtmlEscaping()
          .create();

  TrainingRecord {
    Stream.of(lossSum, environment, frozen, optimizer, values, files)
        .forEach(Objects::requireNonNull);
  }

  /** Returns each model's record by its name, which for the first is empty. */
  Map<String, ModelRecord> allModels() {
    Map<String, ModelRecord> all = new TreeMap<>(models == null ? Map.of() : models);
    all.put("", new ModelRecord(frozen, optimizer, details));
    return all;
  }

  /** Returns those of its facts that a listing should show. */
  Map<String, String> labels() {
    Map<String, String> labels = new TreeMap<>(Map.of("djl_version", Engine.getDjlVersion()));
    Optional.ofNullable(environment.get("engine"))
        .ifPresent(engine -> labels.put("engine", engine));
    Optional.ofNullable(optimizer.learningRate())
        .ifPresent(rate -> labels.put("learning_rate", rate));
    Optional.ofNullable(data)
        .map(Used::batchSize)
        .ifPresent(size -> labels.put("batch_size", size.toString()));
    return labels;
  }

  byte[] encode() throws IOException {
    byte[] json = (GSON.toJson(this) + "\n").getBytes(UTF_8);
    if (json.length > MAX_BYTES) {
      throw new IOException(
          FILE + " would be over its limit of 32 MiB. Keep large values in files");
    }
    return json;
  }

  static TrainingRecord read(Checkpoint checkpoint) throws IOException {
    boolean readable =
        checkpoint.metadata().resources().getOrDefault(FILE, Long.MAX_VALUE) <= MAX_BYTES;
    return parse(readable ? checkpoint.readAllBytes(FILE) : null, checkpoint);
  }

  /** Reads the record of a checkpoint that was restored into a directory. */
  static TrainingRecord read(Path directory) throws IOException {
    Path file = directory.resolve(FILE);
    return parse(
        Files.isRegularFile(file) && Files.size(file) <= MAX_BYTES
            ? Files.readAllBytes(file)
            : null,
        directory);
  }

  private static TrainingRecord parse(byte @Nullable [] bytes, Object checkpoint)
      throws IOException {
    if (bytes == null) {
      String missing =
          "it has no " + FILE + " of DjlCheckpointer's. To load weights alone, use Weights";
      throw new IncompatibleCheckpointException(checkpoint.toString(), List.of(missing));
    }

    String text = new String(bytes, UTF_8);
    try {
      JsonObject json = JsonParser.parseString(text).getAsJsonObject();
      int version =
          requireNonNull(json.get("format_version"), "it has no format_version").getAsInt();
      if (version > VERSION) {
        throw new UnsupportedFormatException(
            "%s in %s has format version %s. Upgrade Cairn to read it"
                .formatted(FILE, checkpoint, version));
      }
      return GSON.fromJson(json, TrainingRecord.class);
    } catch (RuntimeException e) {
      throw new IncompatibleCheckpointException(
          checkpoint.toString(), List.of(FILE + " is not DjlCheckpointer's: " + e.getMessage()));
    }
  }
}
