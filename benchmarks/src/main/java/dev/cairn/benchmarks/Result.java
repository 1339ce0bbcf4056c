package dev.cairn.benchmarks;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.math.BigDecimal;
import java.math.MathContext;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.stream.IntStream;

/**
 * One case's measures for each contender: ours first, then the peer if there is one, then any
 * others. Each list starts with the cold round. The figure that meets the target is ours over the
 * peer's, or ours alone.
 */
record Result(String name, double target, Map<String, List<Double>> measures, String note) {
  static final String HEADING =
      "| Case | Ours | Peer | Figure | Spread | Target | Met | Cold, ours / peer | Peer, and others |\n|---|---|---|---|---|---|---|---|---|";

  private List<Double> rounds(int contender) {
    return List.copyOf(measures.values()).get(contender);
  }

  private boolean hasPeer() {
    return measures.size() > 1;
  }

  private double median(int contender) {
    return median(rounds(contender).stream().skip(1).sorted().toList());
  }

  private static double median(List<Double> sorted) {
    return (sorted.get(sorted.size() / 2) + sorted.get((sorted.size() - 1) / 2)) / 2;
  }

  /** Each round is compared within itself, so that a slow minute counts for both sides. */
  private List<Double> figures() {
    return IntStream.range(1, rounds(0).size())
        .mapToObj(round -> rounds(0).get(round) / (hasPeer() ? rounds(1).get(round) : 1))
        .sorted()
        .toList();
  }

  /** Of nine rounds, all but the two extremes hold the true median with a confidence of 96%. */
  private List<Double> spread() {
    List<Double> all = figures();
    int dropped = all.size() >= 9 ? 1 : 0;
    return List.of(all.get(dropped), all.get(all.size() - 1 - dropped));
  }

  JsonObject toJson() {
    JsonObject json = new JsonObject();
    json.addProperty("case", name);
    json.addProperty("ours", median(0));
    json.addProperty("peer", hasPeer() ? median(1) : null);
    json.addProperty("ratio", median(figures()));
    json.add("spread", new Gson().toJsonTree(spread()));
    json.addProperty("target", target);
    json.add("rounds", new Gson().toJsonTree(measures));
    json.addProperty("note", note);
    return json;
  }

  private static String brief(double value) {
    return BigDecimal.valueOf(value)
        .round(new MathContext(value >= 1_000 ? 0 : 3))
        .stripTrailingZeros()
        .toPlainString();
  }

  @Override
  public String toString() {
    List<String> names = List.copyOf(measures.keySet());
    StringJoiner others = new StringJoiner("; ").add(names.get(hasPeer() ? 1 : 0));
    for (int i = 2; i < names.size(); i++) {
      others.add(names.get(i) + " " + brief(median(i)));
    }
    List<Double> spread = spread();
    return String.join(
        " | ",
        "| `" + name + "`",
        brief(median(0)),
        hasPeer() ? brief(median(1)) : "",
        brief(median(figures())),
        brief(spread.get(0)) + " to " + brief(spread.get(1)),
        brief(target),
        spread.get(1) <= target ? "yes" : spread.get(0) > target ? "**no**" : "tie",
        brief(rounds(0).get(0)) + (hasPeer() ? " / " + brief(rounds(1).get(0)) : ""),
        (note.isEmpty() ? others : others.add(note)) + " |");
  }
}
