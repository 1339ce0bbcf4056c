package dev.cairn.benchmarks;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;

/**
 * One case's times in seconds, for each contender: ours first, then the peer, then any others. Each
 * list starts with the cold round.
 */
record Result(String name, double target, Map<String, List<Double>> seconds, String note) {
  static final String HEADING =
      "| Case | Ours (s) | Peer (s) | Ratio | Target | Met | Cold, ours / peer | Peer, and others |\n|---|---|---|---|---|---|---|---|";

  private List<Double> rounds(int contender) {
    return List.copyOf(seconds.values()).get(contender);
  }

  private double median(int contender) {
    List<Double> warm = rounds(contender).stream().skip(1).sorted().toList();
    return (warm.get(warm.size() / 2) + warm.get((warm.size() - 1) / 2)) / 2;
  }

  double ratio() {
    return median(0) / median(1);
  }

  JsonObject toJson() {
    JsonObject json = new JsonObject();
    json.addProperty("case", name);
    json.addProperty("ours", median(0));
    json.addProperty("peer", median(1));
    json.addProperty("ratio", ratio());
    json.addProperty("target", target);
    json.add("rounds", new Gson().toJsonTree(seconds));
    json.addProperty("note", note);
    return json;
  }

  @Override
  public String toString() {
    List<String> names = List.copyOf(seconds.keySet());
    StringJoiner others = new StringJoiner("; ").add(names.get(1));
    for (int i = 2; i < names.size(); i++) {
      others.add(String.format(Locale.ROOT, "%s %.3g", names.get(i), median(i)));
    }
    return String.format(
        Locale.ROOT,
        "| `%s` | %.3g | %.3g | %.3f | %s | %s | %.3g / %.3g | %s |",
        name,
        median(0),
        median(1),
        ratio(),
        target,
        ratio() <= target ? "yes" : "**no**",
        rounds(0).get(0),
        rounds(1).get(0),
        note.isEmpty() ? others : others.add(note));
  }
}
