package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "show",
    description =
        "Shows a checkpoint's metadata, files and tensors. It reads only the files' headers.",
    footer = "  cairn show ./checkpoints latest --run mnist")
final class Show extends Subcommand {
  private static final int MOST_FAMILIES = 1_000;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Option(names = "--json", description = "Print one object instead of tables.")
  private boolean json;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      Checkpoint checkpoint = storage.checkpoint(choice.resolve(storage, id));
      List<String> aliases = aliasesOf(checkpoint.metadata().storageId(), storage.aliases());
      if (json) {
        // First as text, so that a failure in mid-read prints no half of an object.
        JsonText.of(true, out -> ShowJson.write(checkpoint, aliases, families(checkpoint), out))
            .lines()
            .forEach(terminal()::print);
        return 0;
      }
      terminal().table(describe(checkpoint.metadata(), aliases));
      List<List<String>> files = new ArrayList<>();
      Map<String, Long> sizes = checkpoint.metadata().resources();
      sizes.forEach(
          (name, size) ->
              files.add(List.of("  " + name, name.endsWith("/") ? "" : Terminal.size(size))));
      section("Files", files);
      for (Map.Entry<String, Long> file : sizes.entrySet()) {
        if (file.getKey().endsWith(".safetensors")) {
          section(
              "Tensors in " + file.getKey(), tensors(checkpoint, file.getKey(), file.getValue()));
        }
      }
      showFamilies(checkpoint);
    }
    return 0;
  }

  /** Very many are a dataset rather than a model, and each would search all the names again. */
  private static Set<String> families(Checkpoint checkpoint) throws IOException {
    Set<String> families = Tensors.families(checkpoint);
    return families.size() > MOST_FAMILIES ? Set.of() : families;
  }

  /** Puts slices together, which the files above show one by one, and counts the elements. */
  private void showFamilies(Checkpoint checkpoint) throws IOException {
    List<List<String>> counts = new ArrayList<>();
    for (String family : families(checkpoint)) {
      try {
        Tensors tensors = Tensors.of(checkpoint, family);
        List<List<String>> sliced = new ArrayList<>();
        for (TensorInfo tensor : tensors.list()) {
          int files = tensors.filesOf(tensor.name()).size();
          if (files > 1) {
            sliced.add(
                List.of(
                    "  " + tensor.name(),
                    tensor.dtype(),
                    tensor.shape().toString(),
                    "in " + files + " files"));
          }
        }
        if (!sliced.isEmpty()) {
          section("Global shapes in " + family, sliced);
        }
        // PyTorch DCP keeps the optimizer's state among the model's tensors.
        Map<String, LongSummaryStatistics> groups =
            tensors.list().stream()
                .collect(
                    Collectors.groupingBy(
                        tensor ->
                            tensor.name().matches("(?s)optim(izer)?\\..*")
                                ? family + ", its optimizer"
                                : family,
                        TreeMap::new,
                        Collectors.summarizingLong(TensorInfo::elements)));
        groups.forEach(
            (name, sizes) ->
                counts.add(
                    List.of(
                        "  " + name,
                        String.format(
                            Locale.ROOT, "%,d in %,d tensors", sizes.getSum(), sizes.getCount()))));
      } catch (MalformedTensorsException e) {
        counts.add(List.of("  " + family, LocalFiles.reason(e)));
      }
    }
    if (!counts.isEmpty()) {
      section("Parameters", counts);
    }
  }

  private void section(String heading, List<List<String>> rows) {
    terminal().print("");
    terminal().print(heading);
    terminal().table(rows);
  }

  private static List<List<String>> describe(StorageMetadata metadata, List<String> aliases) {
    List<List<String>> rows = new ArrayList<>();
    rows.add(List.of("Id", metadata.storageId()));
    rows.add(List.of("Created", metadata.createdAt().toString()));
    rows.add(List.of("Size", Terminal.size(metadata.totalBytes())));
    metadata.step().ifPresent(step -> rows.add(List.of("Step", Long.toString(step))));
    metadata.run().ifPresent(run -> rows.add(List.of("Run", run)));
    metadata.continues().ifPresent(earlier -> rows.add(List.of("Continues", earlier)));
    metadata.framework().ifPresent(framework -> rows.add(List.of("Framework", framework)));
    metadata.format().ifPresent(format -> rows.add(List.of("Format", format)));
    if (metadata.damaged()) {
      rows.add(List.of("Damaged", "yes"));
    }
    rows.add(List.of("Pinned", metadata.pinned() ? "yes" : "no"));
    aliases.forEach(name -> rows.add(List.of("Alias", name)));
    metadata.labels().forEach((key, value) -> rows.add(List.of("Label", key + "=" + value)));
    metadata.metrics().forEach((name, value) -> rows.add(List.of("Metric", name + "=" + value)));
    return rows;
  }

  private static List<List<String>> tensors(Checkpoint checkpoint, String file, long size)
      throws IOException {
    try (InputStream in = Channels.newInputStream(checkpoint.newChannel(file))) {
      return SafetensorsHeader.read(in, size, file).tensors().stream()
          .map(tensor -> List.of("  " + tensor.name(), tensor.dtype(), tensor.shape().toString()))
          .toList();
    } catch (SafetensorsHeader.MalformedException e) {
      // The checkpoint is whole. It is the file that was stored that is not what its name says.
      return List.of(List.of("  " + e.getMessage()));
    }
  }
}
