package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.tensors.CheckpointDiff;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "diff",
    description =
        "Lists the metadata, files and tensors that differ between two checkpoints, and any NaN. The exit status is 0 if they are equal.",
    footer = "  cairn diff ./checkpoints baseline latest")
final class Diff extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Parameters(index = "2", paramLabel = "ID2", description = "The checkpoint to compare it with.")
  private String otherId = "";

  @Option(names = "--json", description = "Print one object instead of tables.")
  private boolean json;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    CheckpointDiff diff;
    try (StorageManager storage = open(store)) {
      diff =
          readAll(
              storage,
              List.of(choice.resolve(storage, id), choice.resolve(storage, otherId)),
              both -> CheckpointDiff.between(both.get(0), both.get(1), terminal()));
    }
    if (json) {
      terminal().json(false, out -> DiffJson.write(diff, out));
    } else {
      section(
          List.of("METADATA", "BEFORE", "AFTER"),
          diff.metadata().stream().map(change -> row(change, text -> text)));
      section(
          List.of("FILE", "BEFORE", "AFTER"),
          diff.files().stream().map(change -> row(change, Terminal::size)));
      section(
          List.of("TENSOR", "FAMILY", "LARGEST CHANGE", "RELATIVE", "NOTE"),
          diff.tensors().stream().map(Diff::row));
      terminal().note(diff.isEqual() ? "They are equal." : "They differ.");
    }
    return diff.isEqual() ? 0 : 1;
  }

  private void section(List<String> heading, Stream<List<String>> rows) {
    List<List<String>> table = Stream.concat(Stream.of(heading), rows).toList();
    if (table.size() > 1) {
      terminal().table(table);
      terminal().print("");
    }
  }

  private static <T> List<String> row(CheckpointDiff.Change<T> change, Function<T, String> format) {
    return List.of(
        change.name(),
        Optional.ofNullable(change.before()).map(format).orElse("-"),
        Optional.ofNullable(change.after()).map(format).orElse("-"));
  }

  private static List<String> row(CheckpointDiff.TensorChange change) {
    List<String> notes = new ArrayList<>();
    if (!Objects.equals(change.before(), change.after())) {
      notes.add(describe(change.before()) + " -> " + describe(change.after()));
    }
    if (change.nanBefore() + change.nanAfter() > 0) {
      notes.add("NaN: " + change.nanBefore() + " -> " + change.nanAfter());
    }
    return List.of(
        change.name(),
        change.family(),
        brief(change.largestChange()),
        brief(change.relativeChange()),
        String.join(", ", notes));
  }

  private static String describe(@Nullable TensorInfo tensor) {
    return tensor == null ? "absent" : tensor.dtype() + " " + tensor.shape();
  }

  private static String brief(double value) {
    return Double.isNaN(value) ? "-" : String.format(Locale.ROOT, "%.3g", value);
  }
}
