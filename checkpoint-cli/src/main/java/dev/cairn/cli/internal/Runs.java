package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.cli.internal.output.Terminal;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Stream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "runs",
    description = "Lists the runs, each with what it keeps and how it stands.",
    footer = "  cairn runs s3://bucket/exp-7")
final class Runs extends Subcommand {
  private record Entry(String name, List<StorageMetadata> kept, int starts) {
    Optional<StorageMetadata> last() {
      return kept.stream().reduce((older, newer) -> newer);
    }

    long bytes() {
      return kept.stream().mapToLong(StorageMetadata::totalBytes).sum();
    }

    OptionalLong step() {
      return last().map(StorageMetadata::step).orElse(OptionalLong.empty());
    }
  }

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(names = "--json", description = "Print an array of objects instead of a table.")
  private boolean json;

  @Override
  public Integer call() throws IOException {
    List<Entry> entries = new ArrayList<>();
    try (StorageManager storage = open(store)) {
      for (String name : storage.runs()) {
        RunReader reader = Run.reader(storage, name);
        entries.add(new Entry(name, reader.list(), reader.starts()));
      }
    }
    if (json) {
      terminal().json(out -> write(entries, out));
    } else {
      terminal()
          .table(
              Stream.concat(
                      Stream.of(
                          List.of("RUN", "COUNT", "SIZE", "STEP", "AGE", "STARTS", "METRICS")),
                      entries.stream().map(Runs::row))
                  .toList());
    }
    return 0;
  }

  private static List<String> row(Entry run) {
    return List.of(
        run.name(),
        Integer.toString(run.kept().size()),
        Terminal.size(run.bytes()),
        run.step().isPresent() ? Long.toString(run.step().getAsLong()) : "-",
        run.last().map(Ls::age).orElse("-"),
        Integer.toString(run.starts()),
        run.last().map(Ls::metrics).orElse(""));
  }

  private static void write(List<Entry> entries, JsonGenerator out) throws IOException {
    out.writeStartArray();
    for (Entry run : entries) {
      Optional<Instant> time = run.last().map(StorageMetadata::createdAt);
      out.writeStartObject();
      out.writeStringField("run", run.name());
      out.writeNumberField("count", run.kept().size());
      out.writeNumberField("bytes", run.bytes());
      out.writeNumberField("starts", run.starts());
      out.writeStringField("last_id", run.last().map(StorageMetadata::storageId).orElse(null));
      JsonText.step(out, "last_step", run.step());
      JsonText.metrics(
          out, "last_metrics", run.last().map(StorageMetadata::metrics).orElse(Map.of()));
      out.writeStringField("last_commit_at", time.map(Instant::toString).orElse(null));
      JsonText.step(
          out,
          "age_seconds",
          time.stream()
              .mapToLong(at -> Math.max(0, Duration.between(at, Instant.now()).toSeconds()))
              .findAny());
      out.writeEndObject();
    }
    out.writeEndArray();
  }
}
