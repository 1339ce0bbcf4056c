package dev.cairn.benchmarks;

import com.google.gson.JsonObject;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** Where one side's wall time went, in milliseconds, by the logs of its starts. */
final class Goodput {
  static final String HEADING =
      "| Side | Wall (s) | Steps that counted | Restart | Redone steps | Stalls | Of those: last save / slow steps (s) | Redone + stalls | Starts | Resumed | Same bits |\n|---|---|---|---|---|---|---|---|---|---|---|";

  /** One process: when it was launched and was gone, and the lines of a {@link GoodputJob}. */
  record Start(long launched, long gone, String log) {
    List<String[]> lines() {
      return log.lines()
          .filter(line -> line.matches("(begin|end|done) \\d+ \\w+"))
          .map(line -> line.split(" ", -1))
          .toList();
    }

    /** Returns the digest of the final weights, or "" if this start did not get that far. */
    String digest() {
      return lines().stream()
          .filter(line -> line[0].equals("done"))
          .map(line -> line[2])
          .findAny()
          .orElse("");
    }
  }

  private final String name;
  private final int starts;
  private final boolean sameBits;
  private final Set<String> countedSteps = new HashSet<>();
  private long wall;
  private long counted;
  private long redone;
  private long stalls;
  private long lastSave;
  private long slowSteps;
  private int resumes;

  Goodput(String name, List<Start> all, int steps, String reference) {
    this.name = name;
    starts = all.size();
    sameBits = all.get(starts - 1).digest().equals(reference);
    // Backwards, because the last time that a step was taken is the one that counted.
    for (int i = starts - 1; i >= 0; i--) {
      add(all.get(i), all.get(0).launched());
    }
    if (countedSteps.size() != steps) {
      throw new IllegalStateException(name + " took " + countedSteps.size() + " steps of " + steps);
    }
  }

  private void add(Start start, long zero) {
    String last = "launch";
    long since = start.launched();
    boolean warm = false;
    for (String[] line : start.lines()) {
      long now = Long.parseLong(line[1]);
      long took = now - since;
      if (line[0].equals("end")) {
        long work = Math.min(took, GoodputJob.STEP_MILLIS);
        if (countedSteps.add(line[2])) {
          counted += work;
        } else {
          redone += work;
        }
        // A save that slows a step must not pass for training. A JVM's first is slow in any case.
        long late = warm ? took - work : 0;
        slowSteps += late;
        stalls += late;
        warm = true;
      } else if (last.equals("end")) {
        stalls += took;
      } else if (line[0].equals("begin") && !line[2].equals("0")) {
        resumes++;
      }
      if (line[0].equals("done")) {
        wall = now - zero;
        lastSave = last.equals("end") ? took : 0;
      }
      last = line[0];
      since = now;
    }
    if (last.equals("begin")) {
      redone += start.gone() - since;
    } else if (last.equals("end")) {
      stalls += start.gone() - since;
    }
  }

  /** All that lies between one process's end and the next one's first step. */
  private long restart() {
    return wall - counted - redone - stalls;
  }

  private double share(long millis) {
    return (double) millis / wall;
  }

  boolean meets(double target) {
    return sameBits && share(redone + stalls) < target;
  }

  JsonObject toJson() {
    JsonObject json = new JsonObject();
    json.addProperty("name", name);
    json.addProperty("wallSeconds", wall / 1e3);
    json.addProperty("counted", share(counted));
    json.addProperty("restart", share(restart()));
    json.addProperty("redone", share(redone));
    json.addProperty("stalls", share(stalls));
    json.addProperty("lastSaveSeconds", lastSave / 1e3);
    json.addProperty("slowStepSeconds", slowSteps / 1e3);
    json.addProperty("starts", starts);
    json.addProperty("resumes", resumes);
    json.addProperty("sameBits", sameBits);
    return json;
  }

  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "| %s | %.1f | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %.2f / %.2f | %.2f%% | %d | %d | %s |",
        name,
        wall / 1e3,
        100 * share(counted),
        100 * share(restart()),
        100 * share(redone),
        100 * share(stalls),
        lastSave / 1e3,
        slowSteps / 1e3,
        100 * share(redone + stalls),
        starts,
        resumes,
        sameBits ? "yes" : "no");
  }
}
