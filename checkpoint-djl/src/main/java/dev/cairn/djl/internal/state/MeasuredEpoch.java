package dev.cairn.djl.internal.state;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.TypeAdapter;
import com.google.gson.annotations.JsonAdapter;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonWriter;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import java.io.IOException;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;

/** The metrics of one epoch. Every later save stores them, so their JSON is made only once. */
@JsonAdapter(MeasuredEpoch.Adapter.class)
public final class MeasuredEpoch {
  private final int epoch;
  private final Map<String, Double> metrics;
  private final String json;

  /** Takes the number of epochs that were complete after this one. */
  public MeasuredEpoch(int epoch, Map<String, Double> metrics) {
    this.epoch = epoch;
    this.metrics = Collections.unmodifiableMap(new TreeMap<>(metrics));
    JsonObject numbers = new JsonObject();
    this.metrics.forEach((name, value) -> numbers.add(name, UserData.number(value)));
    this.json = "{\"epoch\":" + epoch + ",\"metrics\":" + numbers + "}";
  }

  public int epoch() {
    return epoch;
  }

  public Map<String, Double> metrics() {
    return metrics;
  }

  /** Returns a metric turned so that higher is better, or NaN if it was not measured. */
  public double score(String metric, RetentionPolicy.Mode mode) {
    double value = metrics.getOrDefault(metric, Double.NaN);
    return mode == RetentionPolicy.Mode.MAX ? value : -value;
  }

  /** Returns the chief's metrics on every rank, because each may have validated on other data. */
  public MeasuredEpoch onChief(Run run) throws IOException {
    return new Adapter()
        .fromJson(new String(run.gatherOnAllRanks(json.getBytes(UTF_8)).get(0), UTF_8));
  }

  static final class Adapter extends TypeAdapter<MeasuredEpoch> {
    @Override
    public void write(JsonWriter out, MeasuredEpoch value) throws IOException {
      out.jsonValue(value.json);
    }

    @Override
    public MeasuredEpoch read(JsonReader in) {
      JsonObject json = JsonParser.parseReader(in).getAsJsonObject();
      Map<String, Double> metrics = new HashMap<>();
      json.getAsJsonObject("metrics")
          .asMap()
          .forEach((name, value) -> metrics.put(name, value.getAsDouble()));
      return new MeasuredEpoch(json.get("epoch").getAsInt(), metrics);
    }
  }
}
