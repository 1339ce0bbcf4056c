package dev.cairn.djl.internal.state;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Checkpoint;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.IncompatibleCheckpointException;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * {@code training.json}: all of the training state that is not a tensor.
 *
 * @param examples how many of this epoch's examples all ranks together have been given
 * @param lossSum this epoch's training loss so far, as text because it may be NaN
 * @param files the names of the user's own files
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
    List<String> files) {
  static final String FILE = "training.json";
  static final int VERSION = 1;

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

  byte[] encode() throws IOException {
    byte[] json = (GSON.toJson(this) + "\n").getBytes(UTF_8);
    if (json.length > MAX_BYTES) {
      throw new IOException(
          FILE + " would be over its limit of 32 MiB. Keep large values in files");
    }
    return json;
  }

  static TrainingRecord read(Checkpoint checkpoint) throws IOException {
    Long size = checkpoint.metadata().resources().get(FILE);
    if (size == null || size > MAX_BYTES) {
      String missing =
          "it has no " + FILE + " of DjlCheckpointer's. To load weights alone, use Weights";
      throw new IncompatibleCheckpointException(checkpoint.toString(), List.of(missing));
    }
    String text = new String(checkpoint.readAllBytes(FILE), UTF_8);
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
